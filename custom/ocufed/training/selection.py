"""Which round's model is kept, and when to stop. Both look at validation losses alone."""

from collections.abc import Iterable, Mapping, Sequence

from ocufed.study.records import Training, Validation
from ocufed.study.schema import FitSettings

Losses = Mapping[str, Training | Validation]
"""Of one round, by site."""


def mean_loss(parts: Iterable[Training | Validation]) -> float | None:
    """The size-weighted loss over sites, or None if no site gave one."""
    parts = list(parts)
    images = sum(part.images for part in parts)
    return sum(part.loss * part.images for part in parts) / images if images else None


def loss_change(before: Losses, after: Losses) -> float | None:
    """Over the sites that both rounds have, since sites differ more than rounds. None if there are none."""
    old, new = (mean_loss(each[site] for site in before if site in after) for each in (before, after))
    return None if old is None or new is None else new - old


def _best_round(losses: Sequence[Losses]) -> int:
    """Each round meets the best before it, and wins a tie, or where the two share no site."""
    best = 0
    for position, each in enumerate(losses):
        if not losses[best] or (each and (loss_change(losses[best], each) or 0) <= 0):
            best = position
    return min(best + 1, len(losses))


def kept_round(fit: FitSettings, losses: Sequence[Losses]) -> int:
    """From 1. Without validation data, it is the last."""
    return _best_round(losses) if fit.keep == "best" else len(losses)


def out_of_patience(fit: FitSettings, losses: Sequence[Losses]) -> bool:
    return fit.patience is not None and len(losses) - _best_round(losses) >= fit.patience
