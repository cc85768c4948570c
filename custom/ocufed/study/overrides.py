"""How settings combine: `--set` over an arm's own, and an arm's own over the study's."""

from contextlib import suppress
from typing import Any

from ocufed.errors import OcufedError
from ocufed.methods import STRATEGIES, with_privacy
from ocufed.study.documents import parse_yaml

SHARED_SECTIONS = ("model", "pretrain", "train", "finetune")
# Blocks that switch something on by being there. A change meant for many arms never adds one.
_OPTIONAL_BLOCKS = ("pretrain", "public", "finetune", "personalize")


def hand_down(document: dict[str, Any]) -> dict[str, Any]:
    """Return the study with each arm's shared sections written out in full."""
    if not isinstance(document.get("arms"), dict):
        return document
    shared = {section: document[section] for section in SHARED_SECTIONS if section in document}
    privacy, arms = document.get("privacy"), {}
    for name, own in document["arms"].items():
        arms[name] = _written_out(own, shared)
        # The document is not validated yet, and the schema will name whatever is missing here.
        with suppress(KeyError, TypeError):
            if privacy and privacy["epsilon"] is not None and arms[name]["model"]["trainable"] == "head":
                arms[name] = _written_out(own | {"strategy": with_privacy(own["strategy"])}, shared)
    return document | {"arms": arms}


def _written_out(arm: Any, shared: dict[str, Any]) -> Any:
    """Return the arm's own settings over the study's, and those over its strategy's defaults."""
    strategy = STRATEGIES.get(str(arm.get("strategy"))) if isinstance(arm, dict) else None
    if strategy and strategy.scope == "none":
        return arm
    return _merged(_merged(strategy.defaults if strategy else {}, shared), arm)


def _merged(base: Any, own: Any) -> Any:
    if isinstance(base, dict) and isinstance(own, dict):
        return base | {key: _merged(base.get(key), value) for key, value in own.items()}
    return own


def apply_change(document: dict[str, Any], change: str) -> None:
    """Apply one `KEY=VALUE` of the command line."""
    key, equals, text = change.partition("=")
    path = key.strip().split(".")
    if not equals or not all(path):
        raise OcufedError(f"--set {change}: write KEY=VALUE, for example --set train.rounds=2.")
    parse_yaml(text, f"--set {key}")
    arms = document["arms"] if isinstance(document.get("arms"), dict) else {}

    if path[:2] == ["arms", "*"] and len(path) > 2:
        targets = [(arm, path[2:]) for arm in arms.values() if _has_blocks(arm, path[2:])]
        if not targets:
            raise OcufedError(f"--set {key}: no arm has '{'.'.join(path[2:-1])}'.")
    elif path[0] in SHARED_SECTIONS:
        owners = [arm for arm in arms.values() if _has_blocks(arm, path) and arm.get(path[0]) is not None]
        targets = [(arm, path) for arm in owners]
        if not targets or _has_blocks(document, path):
            targets.append((document, path))
    else:
        targets = [(document, path)]
    for root, rest in targets:
        _set(root, rest, parse_yaml(text, key))
    if path[0] == "arms" and len(path) == 2 and arms.get(path[1], {}) is None:
        del arms[path[1]]


def _has_blocks(root: Any, path: list[str]) -> bool:
    for part in path[:-1]:
        if not isinstance(root, dict) or (part in _OPTIONAL_BLOCKS and root.get(part) is None):
            return False
        root = root.get(part, {})
    return isinstance(root, dict)


def _set(root: dict[str, Any], path: list[str], value: Any) -> None:
    for part in path[:-1]:
        if not isinstance(root.get(part), dict):
            root[part] = {}
        root = root[part]
    # A block of the shared sections is merged, as an arm's is: train={rounds: 1} keeps the other settings.
    root[path[-1]] = _merged(root.get(path[-1]), value) if path[-1] in SHARED_SECTIONS else value
