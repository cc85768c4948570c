"""Whether new photographs have drifted from what a model knows. No label is needed for that."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from ocufed.inference.cautions import FAR
from ocufed.screenings.agreement import Share
from ocufed.screenings.records import Day, Reading

FEWEST_PHOTOGRAPHS = 20
# Rules of thumb. Training photographs lie at about 1, and at an unseen hospital 1% got the caution `FAR`.
_HIGHEST_MEDIAN, _MOST_FAR, _MOST_DOUBTED = 1.5, 0.05, 0.25

DayOfReadings = tuple[Day, Mapping[str, Reading]]
"""A day, and its photographs' readings under the automatic crop, by their marks."""


@dataclass(frozen=True)
class Drift:
    period: str
    photographs: int
    # None if the model does not record its training data's features.
    median_distance: float | None
    far: Share
    # Those with any other caution, or without a score.
    doubted: Share
    # A sentence for each sign of drift.
    signs: list[str]

    @property
    def calm(self) -> str:
        """What can be said where there is no sign."""
        if self.photographs < FEWEST_PHOTOGRAPHS:
            return "Too few photographs to tell."
        if self.median_distance is None:
            return "No rise in cautions. This model's file has no record to measure a distance from."
        return "No sign of drift."


def drift_by_month(days: Sequence[DayOfReadings]) -> list[Drift]:
    """Return the drift of the latest day, and then of each month. `days` come with the latest first."""
    months: dict[str, dict[str, Reading]] = defaultdict(dict)
    for day, readings in days:
        months[f"{day.begun:%B %Y}"] |= readings
    rows = [
        (f"Latest day, {day.date}", readings, [each for _, each in days[1:]]) for day, readings in days[:1]
    ]
    in_order: list[Mapping[str, Reading]] = list(months.values())
    rows += [(month, readings, in_order[at + 1 :]) for at, (month, readings) in enumerate(months.items())]
    return [
        _drift(period, list(readings.values()), [each for earlier in before for each in earlier.values()])
        for period, readings, before in rows
    ]


def _drift(period: str, readings: list[Reading], earlier: list[Reading]) -> Drift:
    placed = [each for each in readings if each.distance is not None]
    middle = median(each.distance or 0 for each in placed) if placed else None
    far, doubted = Share.among([FAR in each.caution for each in placed]), _doubted(readings)
    signs = []
    if len(placed) >= FEWEST_PHOTOGRAPHS and middle and middle > _HIGHEST_MEDIAN:
        signs.append(
            f"The typical photograph lies {middle:.1f} times as far out as those that taught the model."
        )
    if _clearly_above(far, _MOST_FAR):
        signs.append(f"{far.hits:,} of {far.of:,} photographs are far from all that the model knows.")
    before = _doubted(earlier).estimate
    if _clearly_above(doubted, min(_MOST_DOUBTED, (before and before.high) or 1)):
        ((commonest, _),) = Counter(each for reading in readings for each in _cautions(reading)).most_common(
            1
        )
        then = f", against {before.value:.0%} before" if before else ""
        signs.append(f"{doubted.hits / doubted.of:.0%} have a caution{then}. The commonest is “{commonest}”.")
    return Drift(period, len(readings), middle, far, doubted, signs)


def _clearly_above(share: Share, limit: float) -> bool:
    """Return whether the share's whole interval lies above the limit. One or two photographs are no sign."""
    return share.hits > 2 and share.estimate is not None and (share.estimate.low or 0) > limit


def _cautions(reading: Reading) -> list[str]:
    return [each for each in reading.caution.split("; ") if each not in ("", FAR)]


def _doubted(readings: list[Reading]) -> Share:
    return Share.among([bool(_cautions(each)) for each in readings])
