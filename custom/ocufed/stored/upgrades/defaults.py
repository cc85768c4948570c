"""Defaults that have changed. A run that began under an old one goes on with it."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from ocufed.methods.fedadam import FedAdam
from ocufed.study.documents import parse_yaml
from ocufed.study.loading import WITHOUT_MASKS, states_masks
from ocufed.study.schema import Study

OldDefault = Literal["no_masks", "fixed_server_lr"]


def old_defaults(begun: Study, begun_file: str, document: Mapping[str, Any]) -> list[OldDefault]:
    """Return the old defaults in a run's study: its file was silent on them, as today's `document` is."""
    found: list[OldDefault] = []
    then = parse_yaml(begun_file, "the run's study file")
    stated = states_masks(then) or states_masks(document)
    if not (stated or begun.privacy.secure_aggregation) and len(begun.sites) > 1:
        found.append("no_masks")
    silent = set(_without_server_lr(then)) & set(_without_server_lr(document))
    if any(begun.arms[name].server_lr != "auto" for name in silent & begun.arms.keys()):
        found.append("fixed_server_lr")
    return found


def changes_for(defaults: Collection[OldDefault], document: Mapping[str, Any]) -> list[str]:
    """Return the changes, as for `--set`, that give a study file these defaults wherever it is silent."""
    changes = [WITHOUT_MASKS] if "no_masks" in defaults and not states_masks(document) else []
    if "fixed_server_lr" in defaults:
        changes += [f"arms.{name}.server_lr={FedAdam().server_lr}" for name in _without_server_lr(document)]
    return changes


def _without_server_lr(document: Mapping[str, Any]) -> list[str]:
    """Return the FedAdam arms that state no rate. The document need not be valid."""
    arms = document.get("arms")
    return [
        name
        for name, arm in (arms.items() if isinstance(arms, dict) else ())
        if isinstance(arm, dict) and arm.get("strategy") == "fedadam" and "server_lr" not in arm
    ]
