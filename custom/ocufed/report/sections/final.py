"""The final models: where each lies, and its threshold."""

from collections.abc import Iterator

from ocufed.evaluation.final import final_point
from ocufed.report.run import FinishedRun
from ocufed.report.sections import Paragraph, Section
from ocufed.report.table import Entry, Row, Table, plain, whole
from ocufed.study.plan import FINAL
from ocufed.study.records import GLOBAL

_PROBLEMS = {
    "no_validation": "0.5 stands in: the out-of-fold predictions were too few to choose from",
    "unreachable": "0.5 stands in: no useful threshold met the study's rule",
}


def final_section(run: FinishedRun) -> Section:
    """Return the table of the final models, with each one's threshold and file."""
    columns = ["Training images", "Rounds", "Threshold", "File"]
    table = Table("final", "The final models", ("Arm", "Model"), columns, list(_rows(run)), prominence="open")
    text = (
        "These models were trained on all patients, so none was left to test them. Every figure in this "
        "report is that of the folds' models, and only an estimate for these. To test one at a hospital "
        "that did not train it, run ocufed validate."
    )
    return Section("final", "Final models", [Paragraph(text), table] if table.rows else [])


def final_methods(run: FinishedRun) -> Iterator[str]:
    """Yield the Methods section's sentences on how the final models were trained."""
    stepped = [p for p, _ in run.stages if p.fold == FINAL and not p.method.reads_features]
    yield "After the folds, training was repeated on all patients, for final models that were not tested."
    if stepped:
        text = (
            "Lacking validation data, each stage of a final network followed the same schedule, and stopped "
            "at the median of the rounds kept in the folds"
        )
        if any(getattr(stage.fit, "arriving", False) for stage in stepped):
            text += ", unless its images arrived by round"
        yield f"{text}."
    if run.classes.positive and run.study.evaluation.operating_point != "default":
        yield "Their thresholds followed the study's rule on the training sites' out-of-fold predictions."


def _rows(run: FinishedRun) -> Iterator[Row]:
    study = run.study
    for model in (each for each in run.plan.models if each.fold == FINAL):
        shared, first = model.kind == "global", model.members[0]
        for site in study.sites[:1] if shared else run.record.remaining(study.sites):
            point = final_point(study, run.evaluation, model.arm, model.model_name(site), site)
            threshold = plain(point.threshold if point else None, "{:.3g}".format)
            kept = {run.record.stages[each.key].kept[GLOBAL if shared else site] for each in model.members}
            rounds = run.record.stages[first.key].rounds
            took_part = [s for s in study.sites if any(s not in each.absent for each in rounds)]
            images = sum(run.record.sites[s].folds[FINAL].train for s in (took_part if shared else [site]))
            entries = [
                whole(images),
                Entry("solved" if first.method.reads_features else ", ".join(map(str, sorted(kept)))),
                Entry(threshold.text, "", _PROBLEMS.get(str(point and point.problem), ""), threshold.data),
                Entry(
                    f"models/{model.arm}/{'' if shared else f'{model.kind}-'}{model.file_name}",
                    "in the run" if shared else "in the site's results",
                ),
            ]
            yield Row(model.kind if shared else f"{model.kind} at {site}", entries, model.arm)
