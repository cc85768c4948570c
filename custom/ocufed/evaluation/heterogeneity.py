"""Whether a model's AUC differs between sites by more than chance: Cochran's Q, and I² (Higgins 2002)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, logit

from ocufed.evaluation.estimates import NO_VARIANCE, Floats


@dataclass(frozen=True)
class Heterogeneity:
    i_squared: float
    p: float


def heterogeneity(aucs: Floats, variances: Floats) -> Heterogeneity | None:
    """On the logit scale. None for one site, or where a site's AUC has no variance, as at 1."""
    if len(aucs) < 2 or (variances < NO_VARIANCE).any():
        return None
    weights = (aucs * (1 - aucs)) ** 2 / variances
    q = float(weights @ (logit(aucs) - np.average(logit(aucs), weights=weights)) ** 2)
    freedom = len(aucs) - 1
    return Heterogeneity(1 - freedom / q if q > freedom else 0.0, float(chdtrc(freedom, q)))
