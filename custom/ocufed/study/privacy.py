"""What follows from a study's `privacy` block."""

from collections.abc import Collection, Container

from ocufed.study.classes import referring
from ocufed.study.findings import COMBINED
from ocufed.study.plan import Stage, trainers
from ocufed.study.schema import Study
from ocufed.updates.noise import sigma_for

# The combined decision has few cells, so with this much of a finding's share its counts are about as exact.
_WEIGHT_OF_COMBINED = 0.5


def sigma_of(study: Study) -> float:
    """Return the noise at which one release of sensitivity 1 costs an arm's share of the study's epsilon."""
    assert study.privacy.epsilon
    return sigma_for(study.privacy.epsilon, study.privacy.delta) * len(study.arms) ** 0.5


def shares_of_counts(study: Study, labelled: Collection[str], split: str) -> dict[str, float]:
    """Return how a site divides an arm's budget for the counts of a split. The shares add up to 1.

    They are by finding, for those `labelled` there. In a test, the combined decision's comes last.
    """
    weights = {name: 1.0 for name in study.task.by_name if name in labelled}
    if split == "test" and len(study.task.by_name) > 1 and weights.keys() & referring(study.task):
        weights[COMBINED] = _WEIGHT_OF_COMBINED
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def peers_sharing_noise(study: Study, site: str) -> list[str]:
    """Return the sites with which `site` could share the noise of training, if it approved their keys.

    Only masked sums can share noise, and it must be enough without any one other site's. So two sites cannot.
    """
    peers = [peer for peer in study.sites if peer != site]
    return peers if study.privacy.secure_aggregation and site in study.sites and len(peers) > 1 else []


def public_sets_of_heads(study: Study, held: Container[str] | None = None) -> list[str]:
    """Return the names of the public sets that the study's private heads can use, or of those in `held`."""
    names = {arm.public.name for arm in study.arms.values() if arm.public}
    return sorted(name for name in names if held is None or name in held)


def guarantee_after_adapting(epsilon: float, delta: float) -> str:
    """Return what the record of an adapted model says in place of its study's epsilon."""
    return (
        "Differential privacy does not cover the patients that the model was adapted to: its head, threshold "
        f"and figures were fitted to them without noise. Epsilon {epsilon:g} and delta {delta:g} still hold "
        "for the other patients of the study that trained it."
    )


def has_federated_arm(study: Study) -> bool:
    return any(arm.scope == "federated" for arm in study.arms.values())


def is_masked(study: Study, stage: Stage) -> bool:
    """Return whether a stage's updates and losses leave under masks.

    A stage at a single site is not masked: it has public images, or is a simulation's pooled one.
    """
    return study.privacy.secure_aggregation and not stage.at_sites and len(trainers(study, stage)) > 1


def tells_own_losses(study: Study, stage: Stage, site_requires_masks: bool) -> bool:
    """Return whether a site's own losses in a stage may leave in the clear.

    The server needs none for a model that stays at the site, so with masks in the study or in the site's
    policy, they stay too.
    """
    if stage.at_sites:
        return not (study.privacy.secure_aggregation or site_requires_masks)
    return not is_masked(study, stage)


def unmasked_by_leaving_out(study: Study) -> bool:
    """Return whether two masked sums, from the same starting weights, would differ by one site."""
    return study.privacy.secure_aggregation and study.evaluation.leave_site_out and has_federated_arm(study)
