"""What an epsilon and a delta allow, in numbers that need no statistics.

The bounds are those of hypothesis tests under differential privacy (Kairouz, Oh and Viswanath 2015). Every
figure is rounded up, so that none promises more than the guarantee does.
"""

import math
from collections.abc import Iterator

import numpy as np

_FALSE_ALARMS = 0.01
_HUGE = 1e9


def most_found(epsilon: float, delta: float, false_alarms: float) -> float:
    """Return the largest share of the patients that a test can name, if it names this share of outsiders."""
    factor = math.exp(epsilon)
    return min(factor * false_alarms + delta, 1 - (1 - false_alarms - delta) / factor)


def best_guess(epsilon: float, delta: float) -> float:
    """Return how often the best guess is right about a person who is as likely in the study as not."""
    factor = math.exp(epsilon)
    return (factor + delta) / (factor + 1)


def epsilon_sentences(epsilon: float, delta: float) -> Iterator[str]:
    """Yield what the guarantee means for one patient."""
    yield (
        f"This study has epsilon {epsilon:g} and delta {np.format_float_positional(delta)}; smaller is "
        f"safer. Whatever someone concludes from all that leaves is at most {_factor(epsilon)} times as "
        "likely with one patient's records as without them, "
        f"plus a chance of 1 in {math.floor(round(1 / delta, 3)):,} (delta)."
    )
    yield (
        "At worst, someone who has a person's photographs and all other patients' records could guess "
        f"whether that person took part, at even odds, and be right {_of_100(best_guess(epsilon, delta))} "
        "times in 100. Chance gives 50. A test that wrongly names 1 in 100 outsiders could name "
        f"{_of_100(most_found(epsilon, delta, _FALSE_ALARMS))} in 100 of those who took part."
    )
    yield (
        f"Epsilon adds up: two such studies of the same patients have epsilon {2 * epsilon:g}, a factor of "
        f"{_factor(2 * epsilon)}. The hospital works out the noise itself, and counts what it has spent."
    )


def _factor(epsilon: float) -> str:
    factor = math.exp(epsilon)
    if factor >= _HUGE:
        return f"10^{math.ceil(math.log10(factor))}"
    decimals = 2 if factor < 2 else 1 if factor < 100 else 0
    return f"{math.ceil(factor * 10**decimals) / 10**decimals:,.{decimals}f}"


def _of_100(share: float) -> str:
    return f"{math.ceil(share * 1000) / 10:g}"
