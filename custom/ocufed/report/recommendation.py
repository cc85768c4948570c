"""The report's first answer: which model file to use, and how good it is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ocufed.evaluation.estimates import ALPHA, Estimate, Note
from ocufed.evaluation.final import Shipped, SiteEstimate, how_estimated
from ocufed.evaluation.models import Model
from ocufed.report.answers import Verdict, clear_costs
from ocufed.report.choice import Choice, choose
from ocufed.report.model_files import ModelFile, model_file
from ocufed.report.run import ALL_SITES, FinishedRun, Run
from ocufed.report.shortcuts import shortcut_warnings
from ocufed.report.table import Entry, Row, Table, estimated, missing
from ocufed.report.units import Unit, unit_over
from ocufed.report.wording import (
    DECISIONS,
    NOTES,
    counted,
    decisions,
    listed,
    model_title,
    percent,
    quoted,
    title_at,
)

_UNSEEN, _SEEN = "Hospitals that it never saw", "Hospitals that trained it"
# With more training sites, only their figures together stand on the first screen.
_MOST_SITES_APART = 3


@dataclass(frozen=True)
class Recommendation:
    model: Model
    verdict: Verdict
    heading: str
    file: ModelFile | None
    shipped: Shipped
    table: Table
    """Its figures, at the hospitals that it never saw first."""
    sentences: list[str]
    warnings: list[str]
    """In both, what a user would type stands between backticks."""


def recommendations(run: FinishedRun) -> list[Recommendation]:
    """Return the model to use. If nothing was trained together, that is each site's own.

    The list is empty where the study only asks about a given model.
    """
    choice = choose(run)
    return [_recommend(run, choice, model) for model in choice.models] if choice else []


def _recommend(run: FinishedRun, choice: Choice, model: Model) -> Recommendation:
    holder = model.owner or run.study.sites[0]
    shipped, file = run.shipped(model, holder), model_file(run, model, holder)
    verdict, heading = _verdict(run, model, shipped)
    sentences = [choice.reason, _about_threshold(run, shipped), about_file(run, file)]
    if run.has_several_findings:
        # The choice and the file are those of all findings, and the report opens with them.
        sentences = [_about_threshold(run, shipped)]
    warnings = [*failings(run, shipped), *_site_warnings(run, model, shipped)]
    if not any(row.external for row in shipped.sites):
        warnings.append(
            "No other hospital has tested it. Before using it at one, run `ocufed validate` there."
        )
    table = _table(run, model, shipped)
    return Recommendation(model, verdict, heading, file, shipped, table, [*filter(None, sentences)], warnings)


def beats_guessing(row: SiteEstimate) -> bool | None:
    """Return whether the AUC is clearly above 0.5 there, or None if there is no AUC."""
    auc = row.metrics.get("auc", Estimate())
    return None if auc.value is None else (auc.value if auc.low is None else auc.low) > 0.5


def _verdict(run: FinishedRun, model: Model, shipped: Shipped) -> tuple[Verdict, str]:
    name = quoted(model_title(model))
    known = [row for row in shipped.sites if beats_guessing(row) is not None]
    elsewhere = [row for row in known if row.external]
    if not known:
        return "unknown", f"None yet: these data cannot say how good {name} is"
    if not any(map(beats_guessing, known)):
        return "worse", f"None yet: {name} is not shown to be better than guessing"
    use = f"At {model.owner}, use its own model, {name}" if model.owner else f"Use {name}"
    if shortcut_warnings(run):
        return "mixed", f"{name} comes first, but its figures may rest on a shortcut"
    if elsewhere and not any(map(beats_guessing, elsewhere)):
        return "mixed", f"{use}, but only where it was trained"
    if any(threshold_warnings(run, shipped)):
        return "mixed", f"{use}, but set its threshold first"
    return "better", use


def _is_by_patient(row: SiteEstimate) -> bool:
    """Return whether the row has its sensitivity and specificity by patient, as screening decides them."""
    return all(
        row.metrics.get(f"patient_{name}", Estimate()).value is not None
        for name in ("sensitivity", "specificity")
    )


def _sites_of(run: Run, row: SiteEstimate) -> tuple[str, ...]:
    return run.study.sites if row.site == ALL_SITES else (row.site,)


def unit_of(run: Run, row: SiteEstimate, metric: str = "sensitivity") -> Unit:
    """Return what `figure_of` counts. Only a sensitivity and a specificity ever count patients."""
    by_patient = metric in ("sensitivity", "specificity") and _is_by_patient(row)
    return unit_over(run, _sites_of(run, row), by_patient)


def figure_of(run: Run, row: SiteEstimate, metric: str) -> Estimate:
    """Return the figure to quote: of decisions by patient where those are known, and else by image."""
    return row.metrics.get(
        f"patient_{metric}" if unit_of(run, row, metric).is_patient else metric, Estimate()
    )


def _table(run: FinishedRun, model: Model, shipped: Shipped) -> Table:
    shown, metrics = shipped.sites, decisions(run.study)
    at_home = [row for row in shown if not row.external]
    if len(at_home) > _MOST_SITES_APART + 1 and beats_guessing(at_home[0]) is not None:
        shown = [row for row in shown if row.external or row.site == ALL_SITES]
    # A site with very few cases gives its accuracy alone.
    if "accuracy" not in metrics and any(
        figure_of(run, row, "sensitivity").value is None and figure_of(run, row, "accuracy").value is not None
        for row in shown
    ):
        metrics = [*metrics, "accuracy"]
    by_patient = any(unit_of(run, row).is_patient for row in shown)
    sized = any(row.size for row in shown)
    rows = []
    for row in shown:
        entries = [entry_of(run, model, row, metric, by_patient) for metric in ("auc", *metrics)]
        label = "All together" if row.site == ALL_SITES else row.site
        rows.append(Row(label, [*entries, _size(run, row)] if sized else entries, _group(run, model, row)))
    columns = ["AUC", *(DECISIONS[metric][0] for metric in metrics), *(["Tested on"] if sized else [])]
    name = f"recommended-{model.owner}" if model.owner else "recommended"
    title = f"Figures of the recommended model, {model_title(model)}"
    return Table(name, title, ("Where", "Hospital"), columns, rows, _legend(run, shown, by_patient), "open")


def _group(run: FinishedRun, model: Model, row: SiteEstimate) -> str:
    if row.external and run.trained_at(row.site, model.arm):
        return "Hospitals that it knows from an earlier study"
    if row.external:
        return _UNSEEN if row.how == "tested" else f"{_UNSEEN} (estimated from models like it)"
    return f"{_SEEN} ({'patients held out' if row.how == 'tested' else 'estimated from models like it'})"


def entry_of(run: FinishedRun, model: Model, row: SiteEstimate, metric: str, by_patient: bool) -> Entry:
    """Return the cell of a figure. In a table that is `by_patient`, one that counts photographs is marked."""
    found = figure_of(run, row, metric)
    if found.value is None and not found.note:
        return missing(NOTES[Note.PRIVATE] if run.evaluation.private else "not known for all these hospitals")
    entry = estimated(found) if metric == "auc" else estimated(found, percent)
    notes = [entry.note]
    if metric == "auc" and row.site == ALL_SITES:
        notes.append(run.without(model))
    if by_patient and metric != "auc" and found.value is not None:
        unit = unit_of(run, row, metric)
        notes.append(unit.note if unit.is_patient else "this figure counts photographs, and not patients")
    return replace(entry, note="; ".join(filter(None, notes)))


def _size(run: FinishedRun, row: SiteEstimate) -> Entry:
    if not row.size:
        return Entry()
    has_ids = not run.without_ids(_sites_of(run, row))
    images, patients = counted(row.size.images, "photograph"), row.size.patients if has_ids else None
    data = {"patients": patients, "photographs": row.size.images}
    return Entry(counted(patients, "patient"), images, data=data) if patients else Entry(images, data=data)


def _legend(run: FinishedRun, rows: list[SiteEstimate], by_patient: bool) -> str:
    parts = ["Under each figure stands its 95% interval."]
    if run.evaluation.private:
        parts.append(
            "To protect their patients, the hospitals added random errors to their counts, and did not say "
            "how many were tested. The intervals allow for those errors."
        )
    # With one photograph a patient, the two ways of counting agree.
    units_differ = any(not row.size or row.size.patients != row.size.images for row in rows)
    if units_differ and by_patient:
        parts.append(
            "Unless marked, sensitivity and specificity count patients: a patient is called positive if any "
            "of their photographs is. The AUC counts photographs."
        )
    elif units_differ:
        parts.append("The figures count photographs, and not patients.")
    ways = {row.external: row.how for row in rows}
    if len(set(ways.values())) == 1:
        parts.append(how_estimated(run.study, rows[0].how))
    else:
        for external, how in ways.items():
            text = how_estimated(run.study, how)
            parts.append(
                f"Where it {'never trained' if external else 'trained'}, {text[0].lower()}{text[1:]}"
            )
    return " ".join(parts)


def _about_threshold(run: FinishedRun, shipped: Shipped) -> str:
    point, rule = shipped.point, run.study.evaluation
    if not point:
        return "Its answer is the class that it finds most probable."
    text = f"It scores each photograph from 0 to 1, and calls it positive at {point.threshold:.3g} or more"
    if point.problem or rule.operating_point == "default":
        return f"{text}."
    unit = "patients" if shipped.by_patient else "photographs"
    aims = {
        "sensitivity": f"to find at least {rule.target * 100:g}% of the {unit} with the condition",
        "specificity": f"to clear at least {rule.target * 100:g}% of the {unit} without the condition",
        "youden": "to balance missed cases against false alarms",
    }
    assured = "" if rule.operating_point == "youden" else ", but the table shows what it reached"
    return f"{text}. That threshold was meant {aims[rule.operating_point]}{assured}."


def threshold_warnings(run: FinishedRun, shipped: Shipped) -> Iterator[str]:
    if not (point := shipped.point):
        return
    remedy = "Before screening with it, run `ocufed adapt` to set one."
    if point.threshold in (0, 1):
        yield f"That threshold gives every photograph the same answer. {remedy}"
    elif point.problem:
        yield f"That threshold only stands in: these data gave no usable one. {remedy}"
    elif run.study.evaluation.operating_point == "default":
        yield f"That threshold is the default, since the study asked for none to be chosen. {remedy}"


def about_file(run: Run, file: ModelFile | None) -> str:
    """Return what a reader must know if the file is not that of a model trained on all patients."""
    study, folds = run.study, run.study.evaluation.folds
    if not file:
        return "The study kept no file of it. Run it again with `keep_models: final`."
    if study.final or run.private:
        return ""
    which = "This file was trained without the test patients."
    if folds > 1:
        which = f"This file is the first of the {folds} models, each trained on a part of the patients."
    return f"{which} For a model trained on all patients, run the study with `final: true`."


def missed_targets(run: FinishedRun, shipped: Shipped) -> Iterator[str]:
    """Yield a sentence on the places where the model clearly falls short of its target, if there are any."""
    rule = run.study.evaluation
    if (
        rule.operating_point not in ("sensitivity", "specificity")
        or not shipped.point
        or shipped.point.problem
    ):
        return
    # An older run measured its figures at other thresholds.
    rows = [r for r in shipped.sites if r.how != "older" and (_is_by_patient(r) or not shipped.by_patient)]
    short = {
        row.site: found.value
        for row in rows
        if (found := figure_of(run, row, rule.operating_point)).value is not None
        and found.high is not None
        and found.high < rule.target
    }
    if short:
        sites = [site for site in short if site != ALL_SITES]
        reached = [f"{percent(short[site])} at {site}" for site in sites]
        if ALL_SITES in short:
            reached.append(f"{percent(short[ALL_SITES])} over all the training hospitals together")
        where = f"at {listed(sites)}" if sites else "anywhere"
        yield (
            f"It clearly misses its target of {rule.target * 100:g}% {rule.operating_point}, with "
            f"{listed(reached)}. Do not screen {where} until the threshold has been set on the hospital's "
            "own graded photographs, with `ocufed adapt`."
        )


def failings(run: FinishedRun, shipped: Shipped) -> Iterator[str]:
    """Yield what stands against using the model as it is: its threshold, and the sites where it fails."""
    yield from threshold_warnings(run, shipped)
    yield from missed_targets(run, shipped)
    failing = [row.site for row in shipped.sites if row.site != ALL_SITES and beats_guessing(row) is False]
    if failing and any(map(beats_guessing, shipped.sites)):
        yield f"At {listed(failing)}, it is not shown to be better than guessing."


def _site_warnings(run: FinishedRun, model: Model, shipped: Shipped) -> Iterator[str]:
    """Yield the sites where the model's figures may be too good, or it does clearly worse than another."""
    rows = [row for row in shipped.sites if row.site != ALL_SITES]
    if lacking := [row.site for row in rows if row.site in run.without_ids(run.study.sites)]:
        yield (
            f"There are no patient ids at {listed(lacking)}. A test patient's other photographs may have "
            "trained the model, so its figures there may be too good."
        )
    yield from clear_costs(run, model)
    for site in (row.site for row in rows):
        pairs = [
            (pair.model, pair.baseline) if pair.test.difference > 0 else (pair.baseline, pair.model)
            for pair in run.comparisons[site]
            if pair.test and pair.test.corrected_p < ALPHA
        ]
        if winners := [_explained(winner, site) for winner, loser in pairs if loser == model]:
            yield f"At {site}, {listed(winners)} had a clearly higher AUC."


def _explained(model: Model, site: str) -> str:
    name = quoted(title_at(model, site))
    return f"a version tuned to that hospital ({name})" if model.kind == "personalized" else name
