"""What adapting did for one finding, in sentences."""

from collections.abc import Iterator

from ocufed.inference.adaptation import Gain, about_trust
from ocufed.inference.refitting import FOLDS


def about_sample(gain: Gain) -> Iterator[str]:
    """Yield sentences on the patients that the figures come from."""
    if gain.set_aside:
        yield f"Set aside: {gain.set_aside:,} patient{'s' * (gain.set_aside > 1)} whom the model has seen."
    used = f"{gain.images:,} labelled photographs of {gain.patients:,} patients."
    how = f"After is by {FOLDS}-fold cross-validation over patients, of every step. Intervals are 95%."
    yield f"{used} {how}" if gain.figures else used


def about_result(gain: Gain, sensitivity: float) -> Iterator[str]:
    """Yield sentences on the new head and threshold."""
    if gain.unchanged:
        yield (
            f"The old head and its threshold of {gain.threshold:.3g} were kept: adapting would clearly have "
            f"given more false alarms, and these patients do not show that it misses a sensitivity of "
            f"{sensitivity:g}."
        )
        yield about_trust(gain.diseased, sensitivity)
        return
    if gain.refitted:
        yield "The head was refitted and recalibrated."
    else:
        yield "The old head was kept, and only recalibrated: a refitted one was no better."
    if gain.threshold is not None:
        yield f"The threshold for a sensitivity of {sensitivity:g} is {gain.threshold:.3g}."
    if gain.threshold is not None and gain.figures:
        yield about_trust(gain.diseased, sensitivity)
