"""The final models: where each lies, and its threshold."""

from collections.abc import Iterator

from ocufed.evaluation.final import final_point, how_estimated
from ocufed.evaluation.models import Model
from ocufed.report.model_files import model_file
from ocufed.report.run import FinishedRun, Run
from ocufed.report.sections import Block, Paragraph, Section
from ocufed.report.table import Entry, Row, Table, estimated, missing, plain, whole
from ocufed.report.wording import capital, model_title, site_title
from ocufed.study.plan import FINAL, FittedModel
from ocufed.study.records import GLOBAL, How

_PROBLEMS = {
    "no_validation": "0.5 stands in: the out-of-fold predictions were too few to choose from",
    "unreachable": "0.5 stands in: no useful threshold met the study's rule",
}
_FIGURES = {
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "patient_sensitivity": "Sensitivity by patient",
    "patient_specificity": "Specificity by patient",
    "accuracy": "Accuracy",
}
_WAYS: dict[How, str] = {"tested": "tested", "cross_validated": "estimated", "older": "estimated"}


def final_section(run: Run) -> Section:
    """Return the table of the final models, with each one's threshold and file.

    Of several findings, the whole run tells of their training, and each part of their thresholds and figures.
    """
    is_one_finding = isinstance(run, FinishedRun)
    columns = [] if is_one_finding and run.has_several_findings else ["Training images", "Rounds"]
    columns += ["Threshold", "File"] if is_one_finding else ["File"]
    legend = "" if is_one_finding else "The training images are those with a label of any finding."
    table = Table(
        "final", "The final models", ("Arm", "Model"), columns, list(_rows(run, columns)), legend, "open"
    )
    text = "These models were trained on all patients of the training sites, so none there can test them."
    if not _is_tested(run):
        text += (
            " Every figure in this report is that of models trained in the same way without the test "
            "patients, and only an estimate for these. To test one at a hospital that did not train it, run "
            "ocufed validate."
        )
    blocks: list[Block] = [Paragraph(text), table] if table.rows else []
    if blocks and isinstance(run, FinishedRun):
        blocks.append(_figures_table(run))
    return Section("final", "Final models", blocks)


def _is_tested(run: Run) -> bool:
    """Return whether an external site tested the final models themselves."""
    return any(part.tests_final(site) for part in run.parts for site in part.study.external)


def _figures_table(run: FinishedRun) -> Table:
    """Return each final model's figures, with how each row was made."""
    study, rows, ways = run.study, [], {}
    metrics = [
        name for name in _FIGURES if run.has(name) and (name != "accuracy" or not run.classes.positive)
    ]
    for model in (each for each in run.models if each.arm in study.trained_arms and not each.without):
        for holder in _holders(run, model):
            title = model_title(model) + (f" at {holder}" if model.kind == "personalized" else "")
            for found in run.shipped(model, holder).sites:
                ways[found.how] = f"{capital(_WAYS[found.how])}: {how_estimated(study, found.how)}"
                entries = [estimated(found.metrics[m]) if m in found.metrics else Entry() for m in metrics]
                rows.append(Row(site_title(study, found.site), [Entry(_WAYS[found.how]), *entries], title))
    columns, legend = (
        ["How", *(_FIGURES[name] for name in metrics)],
        " ".join(["With 95% intervals.", *ways.values()]),
    )
    return Table("final-figures", "Figures of the final models", ("Model", "Site"), columns, rows, legend)


def _holders(run: FinishedRun, model: Model) -> list[str]:
    """Return the sites that hold a version of their own of the model, or any one site if it is global."""
    if model.kind == "global":
        return list(run.study.sites[:1])
    return [site for site in run.record.remaining(run.study.sites) if model.belongs_to(site)]


def final_methods(run: Run) -> Iterator[str]:
    """Yield the Methods section's sentences on how the final models were trained."""
    stepped = [p for p, _ in run.stages if p.fold == FINAL and not p.method.reads_features]
    is_split = run.study.evaluation.folds == 1
    tested = "only the external sites tested" if _is_tested(run) else "were not tested"
    yield f"Training was then repeated on all patients, for final models that {tested}."
    if stepped:
        kept = "round kept in the first training" if is_split else "median of the rounds kept in the folds"
        text = (
            "Lacking validation data, each stage of a final network followed the same schedule, and stopped "
            f"at the {kept}"
        )
        if any(getattr(stage.fit, "arriving", False) for stage in stepped):
            text += ", unless its images arrived by round"
        yield f"{text}."
    scored = [part for part in run.parts if part.classes.positive]
    if scored and run.study.evaluation.operating_point != "default":
        if run.has_several_findings:
            yield "Each has the thresholds at which its figures were estimated."
        elif scored[0].evaluation.within_folds:
            yield "Each has the threshold at which its figures were estimated."
        else:
            yield (
                "Their thresholds followed the study's rule on the training sites' test predictions, and no "
                "figure was measured at them."
            )


def _rows(run: Run, columns: list[str]) -> Iterator[Row]:
    study = run.study
    for model in (each for each in run.plan.models if each.fold == FINAL):
        shared, first = model.kind == "global", model.members[0]
        for site in study.sites[:1] if shared else run.record.remaining(study.sites):
            kept = {run.record.stages[each.key].kept[GLOBAL if shared else site] for each in model.members}
            rounds = run.record.stages[first.key].rounds
            took_part = [s for s in study.sites if any(s not in each.absent for each in rounds)]
            images = sum(run.record.sites[s].folds[FINAL].train for s in (took_part if shared else [site]))
            file = model_file(
                run, Model(model.arm, model.kind, site if model.kind == "local" else None), site
            )
            rounds_kept = ", ".join(map(str, sorted(kept)))
            cells = {
                "Training images": whole(images),
                "Rounds": Entry("solved" if first.method.reads_features else rounds_kept),
                "File": Entry(file.path, file.place)
                if file
                else missing("the study kept no file of this model"),
            }
            if isinstance(run, FinishedRun):
                cells["Threshold"] = _threshold(run, model, site)
            label = model.kind if shared else f"{model.kind} at {site}"
            yield Row(label, [cells[column] for column in columns], model.arm)


def _threshold(run: FinishedRun, model: FittedModel, site: str) -> Entry:
    point = final_point(run.study, run.evaluation, model.arm, model.model_name(site), site)
    threshold = plain(point.threshold if point else None, "{:.3g}".format)
    return Entry(threshold.text, "", _PROBLEMS.get(str(point and point.problem), ""), threshold.data)
