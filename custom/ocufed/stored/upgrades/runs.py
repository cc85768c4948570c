"""Upgrades of a run's two summaries, `run.json` and `evaluation.json`."""

from ocufed.stored.upgrades.format_1_plan import Json, format_1_plan
from ocufed.study.schema import UNNAMED

RUN_FORMAT, EVALUATION_FORMAT = 2, 3


class NewerFormat(Exception):
    """A later release wrote the file."""


def upgrade_run(run: Json) -> Json:
    """Return the content of `run.json` in today's format."""
    version = run.pop("format_version", 1)
    if version > RUN_FORMAT:
        raise NewerFormat
    return _from_format_1(run) if version == 1 else run


def upgrade_evaluation(evaluation: Json) -> Json:
    """Return the content of `evaluation.json` in today's format."""
    version = evaluation.pop("format_version", 1)
    if version > EVALUATION_FORMAT:
        raise NewerFormat
    if version == 1:
        for bins in (bins for of_site in evaluation["bins"].values() for bins in of_site.values()):
            patients = bins.pop("patients")
            bins["crowded"] = max(patients) > max(3 * min(patients), 15)
    return evaluation if version == 3 else {"findings": {UNNAMED: evaluation}}


def _from_format_1(run: Json) -> Json:
    # Release 0.1.0 had no masks, and no setting for them.
    masked = run["study"].setdefault("privacy", {}).setdefault("secure_aggregation", False)
    plan, records = format_1_plan(run["study"]), run.pop("phases")
    # Release 0.1.0 lacks this field. It took any numbers for retinopathy grades.
    first_release = "init_trained_at" not in run
    for stage in plan["steps"]:
        if record := records.get(stage.get("key")):
            _upgrade_stage(record, stage, first_release, had_init=bool(run["init"]))
            if masked and stage["scope"] == "federated" and stage["kind"] != "public":
                _sum_unfinished_losses(record, with_validation=stage["method"] != "exact_head")
    return run | {"plan": plan, "stages": records, "grades_unchecked": first_release}


def _sum_unfinished_losses(record: Json, with_validation: bool) -> None:
    """Sum the sites' losses in a masked stage that will go on, so that later rounds compare with them."""
    for each in [] if record["finished"] else record["rounds"]:
        each["present"] = list(each["training"])
        validated = with_validation and len(each["validation"]) > 1
        each["training"] = _summed(list(each["training"].values()))
        each["validation"] = _summed(list(each["validation"].values()) if validated else [])


def _summed(parts: list[Json]) -> Json:
    if not (images := sum(part["images"] for part in parts)):
        return {}
    total = parts[0] | {
        "images": images,
        "loss": sum(each["loss"] * each["images"] for each in parts) / images,
    }
    if total.get("correct") is not None:
        total["correct"] = sum(part["correct"] for part in parts)
    return {"all sites": total}


def _upgrade_stage(record: Json, stage: Json, first_release: bool, had_init: bool) -> None:
    for each in record["rounds"]:
        mu = each.pop("mu")
        each["settings"] = {"mu": mu} if stage["method"] == "fedprox" else {}

    # Its sites may have answered, as steps of descent, the rounds that now calibrate.
    record["uncalibrated"] = stage["method"] == "private_head"

    exact_head = stage["method"] == "exact_head"
    record["from_init"] = record.pop("given", None)
    if had_init and not record["from_init"] and not stage["start"]:
        # Release 0.1.0 did not record what it took, and never took a head that it was to solve.
        record["from_init"] = "encoder" if exact_head or stage["kind"] != "train" else "unknown"

    if exact_head and stage["scope"] != "local" and first_release:
        if not record["finished"]:
            # Its search tried other heads than today's does, so its stored gradients are of no use.
            record["rounds"] = []
        elif len(record["rounds"]) >= stage["fit"]["rounds"]:
            record["unconverged"] = ["global"]
