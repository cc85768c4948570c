"""Under compression, what a site keeps between rounds: the model that it was sent, and its rounding error."""

from ocufed.messages import Refusal, TaskConfig
from ocufed.site.context import Site
from ocufed.updates.compression import CARRIED, CHANGE, HELD, RANGE, tagged, unpack, with_tag
from ocufed.updates.weighting import Tensors


def restore(site: Site, config: TaskConfig, received: Tensors) -> tuple[Tensors, Tensors]:
    """Return the task's tensors in full, and the rounding error of the last round that the server took."""
    accepted = config.accepted.get(site.name, 0)
    kept = site.checkpoints.load_round(_key(site, config), accepted) if accepted else {}
    held, changes = with_tag(HELD, kept), with_tag(CHANGE, received)
    if not changes.keys() <= held.keys():
        raise Refusal("policy", "The server sent the change of a model that it never sent.")
    whole = {kind: arrays for kind, arrays in received.items() if not kind.startswith(CHANGE)}
    return whole | {kind: unpack(held[kind], changes[kind]) for kind in changes}, with_tag(CARRIED, kept)


def keep(site: Site, config: TaskConfig, tensors: Tensors, carried: Tensors) -> None:
    """Save the tensors that the next round's change will be added to, and this round's rounding error."""
    held = {kind: arrays for kind, arrays in tensors.items() if not kind.startswith(RANGE)}
    accepted, groups = config.accepted.get(site.name, 0), tagged(HELD, held) | tagged(CARRIED, carried)
    site.checkpoints.save_round(_key(site, config), config.round, groups, keep=[accepted, accepted - 1])


def _key(site: Site, config: TaskConfig) -> str:
    return f"{site.stage(config).key}.changes"
