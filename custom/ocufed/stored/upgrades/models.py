"""The formats of the record in a model file's header.

Format 2 lists the model's findings. Format 1 has the keys of one unnamed finding beside the model's own, and
is still written for such a model, so that earlier releases read it.
"""

from typing import Any

from ocufed.study.privacy import guarantee_after_adapting
from ocufed.study.schema import UNNAMED

MODEL_FORMAT = 2
# In the order in which they are written.
_KEYS_OF_FORMAT_1 = (
    *("study", "arm", "kind", "site", "fold", "model", "classes", "positive", "preprocessing", "threshold"),
    *("operating_point", "target", "threshold_problem", "threshold_by_patient", "threshold_chosen_on"),
    *("trained_at", "lineage", "label_column", "started_from", "pretrained_weights", "privacy", "data_note"),
    *("ocufed_version", "training_features", "adapted", "estimates"),
)
_KEYS_OF_ITS_FINDING = (
    *("classes", "positive", "threshold", "operating_point", "target", "threshold_problem"),
    *("threshold_by_patient", "threshold_chosen_on", "threshold_unexplained", "adapted", "estimates"),
)


def is_from_a_later_release(record: dict[str, Any]) -> bool:
    return bool(record["format_version"] > MODEL_FORMAT)


def in_earliest_format(record: dict[str, Any]) -> dict[str, Any]:
    """Return today's record as it is written: in the earliest format that can hold it."""
    finding = record["findings"][0]
    if finding["name"] != UNNAMED:
        return {"format_version": MODEL_FORMAT} | record
    flat = record | finding | {"label_column": finding["definition"]["column"]}
    return {"format_version": 1} | {key: flat[key] for key in _KEYS_OF_FORMAT_1 if key in flat}


def upgrade_model(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record in today's form."""
    if is_from_a_later_release(record):
        raise ValueError("The record is of a later format.")
    upgraded = dict(record)
    if upgraded.pop("format_version") == MODEL_FORMAT:
        return upgraded
    upgraded = _completed(upgraded)
    finding = {key: upgraded.pop(key) for key in _KEYS_OF_ITS_FINDING if key in upgraded}
    definition = {"labels": finding["classes"], "column": upgraded.pop("label_column", "label")}
    return upgraded | {"findings": [finding | {"definition": definition}]}


def _completed(record: dict[str, Any]) -> dict[str, Any]:
    """Return a record of format 1 with what the first releases left out of it."""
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
