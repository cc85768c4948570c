"""Which round's model is kept, and when to stop. Both look at validation losses alone."""

from collections.abc import Iterable, Sequence

from ocufed.study.records import Training, Validation
from ocufed.study.schema import FitSettings


def mean_loss(parts: Iterable[Training | Validation]) -> float | None:
    """The size-weighted loss over sites, or None if no site gave one."""
    parts = list(parts)
    images = sum(part.images for part in parts)
    return sum(part.loss * part.images for part in parts) / images if images else None


def _best_round(losses: Sequence[float | None]) -> int:
    known = [(loss, -number) for number, loss in enumerate(losses, 1) if loss is not None]
    return -min(known)[1] if known else len(losses)


def kept_round(fit: FitSettings, losses: Sequence[float | None]) -> int:
    """From 1. Without validation data, it is the last."""
    return _best_round(losses) if fit.keep == "best" else len(losses)


def out_of_patience(fit: FitSettings, losses: Sequence[float | None]) -> bool:
    return fit.patience is not None and len(losses) - _best_round(losses) >= fit.patience
