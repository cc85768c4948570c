"""What follows from a study's `privacy` block."""

from ocufed.study.schema import Study
from ocufed.updates.noise import sigma_for


def sigma_of(study: Study) -> float:
    """Return the noise at which one release of sensitivity 1 costs an arm's share of the study's epsilon."""
    assert study.privacy.epsilon
    return sigma_for(study.privacy.epsilon, study.privacy.delta) * len(study.arms) ** 0.5


def unmasked_by_leaving_out(study: Study) -> bool:
    """Return whether two masked sums, from the same starting weights, would differ by one site."""
    federated = any(arm.scope == "federated" for arm in study.arms.values())
    return study.privacy.secure_aggregation and study.evaluation.leave_site_out and federated
