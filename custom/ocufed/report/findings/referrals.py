"""The figures of the combined decision, under names that say how far a site could judge it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ocufed.evaluation.estimates import Estimate, Note, share_over_sites
from ocufed.evaluation.messages import Decisions, ModelReferrals
from ocufed.evaluation.models import Model
from ocufed.report.run import ALL_SITES, RunOfFindings
from ocufed.report.set_aside import why_untested
from ocufed.report.table import Entry, Row, Table, estimated
from ocufed.report.units import Unit, unit_over
from ocufed.report.wording import (
    DECISIONS,
    NOTES,
    counted,
    findings_listed,
    in_words,
    listed,
    percent,
    site_title,
)
from ocufed.study.classes import referring

_MOST_PLACES_IN_BRIEF = 2
_LOWER_BOUND = "a lower bound, since some of those referred may have a finding that this site does not label"


@dataclass(frozen=True)
class Tested:
    """One model's decision at one site, or over the training sites that label every referring finding."""

    site: str
    model: Model
    findings: list[str]
    """The referring findings that it was judged by."""
    is_complete: bool
    """Whether those are all of them. Only then are the figures a sensitivity and a specificity."""
    by_patient: bool
    unit: Unit
    of_final_model: bool
    is_estimate: bool
    """Whether models like it were tested in its place."""
    ill: int | None
    well: int | None
    """Both are None under differential privacy."""
    figures: ModelReferrals
    over: tuple[str, ...] = ()
    """The sites that `ALL_SITES` stands for."""

    @property
    def size(self) -> int | None:
        return None if self.ill is None or self.well is None else self.ill + self.well

    @property
    def sentence(self) -> str:
        """The sentence that gives the sensitivity and specificity, or "" if they are not known."""
        shares = [
            f"a {name} of {text}" for name, each in self.figures.whole if (text := in_words(each, name))
        ]
        where = f"Over {listed(self.over)}" if self.over else f"At {self.site}"
        had = "is estimated to have" if self.is_estimate else "had"
        text = f"{where}, the decision to refer {had} {listed(shares)}, {self.unit.counting}."
        return text if shares and self.is_complete else ""

    @property
    def metrics(self) -> dict[str, tuple[Estimate, str]]:
        """Each figure with its note, by its name in `metrics.csv`."""
        (own, whole), names = (self.figures.labelled, self.figures.whole), listed(self.findings, "or")
        if self.is_complete:
            note = f"referred for {names}" + (f"; over {listed(self.over)}" if self.over else "")
            found = {"sensitivity": (whole.sensitivity, note), "specificity": (whole.specificity, note)}
        else:
            note = f"if only {names} referred"
            found = {
                "labelled_only_cases_found": (own.sensitivity, note),
                "labelled_only_others_cleared": (own.specificity, note),
            }
        # A local model has no finding beyond those that its site labels.
        if not (self.is_complete or self.model.owner):
            found["whole_model_labelled_cases_found"] = whole.sensitivity, f"of the cases of {names}"
            found["whole_model_others_cleared_at_least"] = whole.specificity, _LOWER_BOUND
        return {f"patient_{name}" if self.by_patient else name: each for name, each in found.items()}


def referrals_of(run: RunOfFindings, model: Model) -> list[Tested]:
    """Return the model's figures at the external sites, the training sites together, and each of those."""
    external, at_home = (list(_at(run, model, sites)) for sites in (run.study.external, run.study.sites))
    alike = [each for each in at_home if each.is_complete and each.by_patient and each.ill and each.well]
    together = [_together(run, alike)] if model.kind == "global" and len(alike) > 1 else []
    return [*external, *together, *at_home]


def _at(run: RunOfFindings, model: Model, sites: tuple[str, ...]) -> Iterator[Tested]:
    for site in sites:
        told = run.evaluation.referrals.get(site)
        if not told or model.key not in told.models:
            continue
        part = run.findings[told.findings[0]]
        figures = part.evaluation.sites[site].models.get(model.key)
        rows = part.shipped(model, site).sites
        yield Tested(
            site,
            model,
            told.findings,
            is_complete=set(told.findings) == set(referring(run.study.task)),
            by_patient=told.by_patient,
            unit=unit_over(run, [site], told.by_patient),
            of_final_model=bool(figures and figures.of_folds),
            is_estimate=any(row.site == site and row.how != "tested" for row in rows),
            ill=told.ill,
            well=told.well,
            figures=told.models[model.key],
        )


def _together(run: RunOfFindings, sites: list[Tested]) -> Tested:
    ill, well = [each.ill or 0 for each in sites], [each.well or 0 for each in sites]
    over = tuple(each.site for each in sites)
    whole = Decisions(
        sensitivity=share_over_sites([each.figures.whole.sensitivity for each in sites], ill),
        specificity=share_over_sites([each.figures.whole.specificity for each in sites], well),
    )
    return replace(
        sites[0],
        site=ALL_SITES,
        unit=unit_over(run, over, by_patient=True),
        ill=sum(ill),
        well=sum(well),
        figures=ModelReferrals(labelled=whole, whole=whole),
        over=over,
    )


def decision_sentences(run: RunOfFindings, model: Model) -> list[str]:
    """Return the sensitivity and specificity in words, for the training sites together where that can be."""
    tested = referrals_of(run, model)
    together = [site for each in tested for site in each.over]
    return [each.sentence for each in tested if each.sentence and each.site not in together]


def referral_tables(run: RunOfFindings, model: Model, ending: str, how: str) -> list[Table]:
    """Return a table of the sites that label every referring finding, and one of the others, if any.

    `ending` sets their names apart from those of another model's. `how` says whose figures they are.
    """
    tested = referrals_of(run, model)
    certainty = f"With 95% intervals{' that allow for the privacy noise' if run.private else ''}. {how}"
    rows = [
        Row(_label(run, each), [*_shares(each.figures.whole), _size(each)], strong=each.site == ALL_SITES)
        for each in tested
        if each.is_complete
    ]
    complete = Table(
        f"combined{ending}",
        "The decision to refer, where every referring finding is labelled",
        ("", "Hospital"),
        [DECISIONS["sensitivity"][0], DECISIONS["specificity"][0], "Tested on"],
        rows,
        f"A case has any referring finding, and the others are known to have none. {certainty}",
        "open",
    )
    columns = ["Own findings: cases found", "Own findings: others cleared"]
    legend = (
        "These hospitals label only some referring findings, so these are not the decision's sensitivity and "
        "specificity. A case has one of the hospital's own findings. The first two columns are exact for a "
        "model that refers for those alone."
    )
    if not model.owner:
        columns += ["Whole model: those cases found", "Whole model: others cleared, at least"]
        legend += (
            " The whole model also refers some of the others for findings that nobody labelled there, and "
            "may be right, so the share that it clears is a lower bound."
        )
    columns += ["Tested on", "Own findings"]
    legend += f" {certainty}"
    rows = [_partial_row(run, each) for each in tested if not each.is_complete]
    title = "The decision to refer, where only some referring findings are labelled"
    partial = Table(f"combined-in-part{ending}", title, ("", "Hospital"), columns, rows, legend, "open")
    return [table for table in (complete, partial) if table.rows]


def _partial_row(run: RunOfFindings, tested: Tested) -> Row:
    count = f"{len(tested.findings)} of {len(referring(run.study.task))}"
    names = findings_listed(tested.findings)
    own = Entry(count, note=f"it labels {names}", data={"": len(tested.findings)})
    whole = [] if tested.model.owner else _shares(tested.figures.whole)
    return Row(_label(run, tested), [*_shares(tested.figures.labelled), *whole, _size(tested), own])


def _label(run: RunOfFindings, tested: Tested) -> str:
    if tested.site != ALL_SITES:
        return site_title(run.study, tested.site)
    return f"{counted(len(tested.over), 'training hospital')} together"


def _shares(found: Decisions) -> list[Entry]:
    return [estimated(found.sensitivity, percent), estimated(found.specificity, percent)]


def _size(tested: Tested) -> Entry:
    if tested.size is None or tested.ill is None:
        return Entry(f"{tested.unit.name}s", note=f"their number is {NOTES[Note.PRIVATE]}")
    data = {"": tested.size, "cases": tested.ill, "unit": tested.unit.name}
    return Entry(
        counted(tested.size, tested.unit.name), counted(tested.ill, "case"), note=tested.unit.note, data=data
    )


def decision_in_brief(run: RunOfFindings, model: Model, refers: list[str]) -> Iterator[str]:
    """Yield the sentences on the decision that stand above the tables. `refers` are its findings."""
    if not refers:
        yield "None of its findings refers a patient."
        return
    if len(refers) > 1:
        yield f"Any of {len(refers)} findings refers a patient, so their false alarms add up."
    if not (sentences := decision_sentences(run, model)):
        yield "No hospital could test the decision to refer against all referring findings."
    elif len(sentences) <= _MOST_PLACES_IN_BRIEF:
        yield from sentences


def about_referrals(run: RunOfFindings, model: Model, refers: list[str]) -> Iterator[str]:
    """Yield what the decision is, and where it has no figures."""
    if not refers:
        return
    yield f"A patient is referred if any photograph reaches the threshold of {findings_listed(refers, 'or')}."
    if len(refers) > 1:
        yield (
            "False alarms add up: each of these findings raises its own, so expect more healthy patients to "
            "be referred than any one finding's figures suggest."
        )
    if not decision_sentences(run, model):
        yield "The sensitivity and specificity of this decision are not known."
    tested, reasons = [each.site for each in referrals_of(run, model)], dict[str, list[str]]()
    for site in [model.owner] if model.owner else run.study.all_sites:
        if site not in tested:
            reasons.setdefault(_why_none(run, site), []).append(site)
    yield from (f"There are no figures at {listed(sites)} ({why})." for why, sites in reasons.items())


def _why_none(run: RunOfFindings, site: str) -> str:
    told = run.evaluation.referrals.get(site)
    if site in run.record.missing:
        return "no answer came"
    if not set(referring(run.study.task)) & set(run.record.sites[site].findings):
        return "no referring finding is labelled"
    if why_untested(run, site):
        return "nobody was tested"
    if not run.private and (not told or told.ill is None):
        return NOTES[Note.SMALL_GROUP]
    return "a referring finding has no usable threshold, so the model makes no decision"
