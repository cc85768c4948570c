"""Upgrades of the record in a model file's header."""

from typing import Any

from ocufed.study.privacy import guarantee_after_adapting

MODEL_FORMAT = 1


def is_from_a_later_release(record: dict[str, Any]) -> bool:
    return bool(record["format_version"] > MODEL_FORMAT)


def upgrade_model(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record in today's form."""
    privacy, adapted = record.get("privacy", {}), record.get("adapted")
    if adapted and privacy.get("epsilon"):
        # Release 0.2.0 left an adapted model its study's epsilon.
        lost = guarantee_after_adapting(privacy["epsilon"], privacy["delta"])
        record = record | {"privacy": privacy | {"epsilon": None}, "adapted": adapted | {"privacy": lost}}
    if adapted and "lineage" not in record and record.get("operating_point") == "sensitivity":
        # It also left it its study's target.
        record = record | {"target": adapted["target"]}
    if "lineage" not in record:
        record = record | {"lineage": _lineage(record)}
    # Release 0.1.0 did not say when the default stood in for a threshold that could not be chosen.
    return record | {"threshold_unexplained": "threshold_problem" not in record}


def _lineage(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return what a model that is older than lineages says of its own. No lesson has a mark."""
    sites, adapted = list(record.get("trained_at", ())), record.get("adapted")
    lessons = [{"study": record["study"], "sites": sites, "fold": record["fold"], "pretrained": True}]
    if record.get("started_from"):
        # Any of the sites may also have trained the model before it.
        lessons.insert(0, {"sites": sites})
    return [*lessons, {"sites": [adapted["site"]]}] if adapted else lessons
