"""Which round's model is kept, and when to stop. Both look at validation losses alone."""

from collections.abc import Sequence

from ocufed.recipe import FitSettings
from ocufed.updates.weighting import Losses, loss_change


def _best_round(losses: Sequence[Losses]) -> int:
    """Return the best round. A later one wins a tie with the best so far, also if they share no site."""
    best = 0
    for position, each in enumerate(losses):
        if not losses[best] or (each and (loss_change(losses[best], each) or 0) <= 0):
            best = position
    return min(best + 1, len(losses))


def kept_round(fit: FitSettings, losses: Sequence[Losses]) -> int:
    """Return the round whose model is kept, counted from 1. Without validation data, it is the last."""
    return _best_round(losses) if fit.keep == "best" else len(losses)


def out_of_patience(fit: FitSettings, losses: Sequence[Losses]) -> bool:
    return fit.patience is not None and len(losses) - _best_round(losses) >= fit.patience
