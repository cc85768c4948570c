"""A finished run, as the report sees it: its two summary files and what follows from them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.evaluation.columns import SEVERITY
from ocufed.evaluation.comparisons import Comparison, PairedTest, compare, paired_test, start_differences
from ocufed.evaluation.estimates import Estimate, Note
from ocufed.evaluation.final import Shipped, shipped_figures
from ocufed.evaluation.messages import ComparedFigures, ModelFigures
from ocufed.evaluation.models import Model, is_guest, models_of
from ocufed.evaluation.record import ALL_SITES, Evaluation, StudyEvaluation, read_evaluation
from ocufed.report.table import Entry, Row
from ocufed.report.wording import (
    class_titles,
    continued,
    decisions,
    findings_listed,
    has_grades,
    listed,
    quoted,
    site_title,
    title_at,
)
from ocufed.stored.runs import RUN_FILE, RunRecord, StageRecord, find_run, read_run
from ocufed.study.classes import Classes, classes_of
from ocufed.study.findings import studies_of
from ocufed.study.plan import FINAL, Plan, Stage
from ocufed.study.records import GLOBAL, SplitSizes
from ocufed.study.schema import Study
from site_data_prep.exclusions import Category

__all__ = ["ALL_SITES", "FinishedRun", "Run", "RunOfFindings", "open_run"]

_AIMS = {
    "referable": "detecting referable diabetic retinopathy (grade 2 and above)",
    "any_retinopathy": "detecting any diabetic retinopathy (grade 1 and above)",
    "grade_3_and_up": "detecting diabetic retinopathy of grade 3 and above",
    "grades": "grading diabetic retinopathy",
    "grades_01_merged": "grading diabetic retinopathy, with grades 0 and 1 merged,",
    "grade_0_against_3": "telling diabetic retinopathy of grade 3 from grade 0",
}


@dataclass(frozen=True, eq=False)
class Run(ABC):
    """What a run's findings share: its sites, their splits, and its training."""

    folder: Path
    record: RunRecord

    @property
    @abstractmethod
    def parts(self) -> list["FinishedRun"]:
        """The run of each finding that some site labels."""

    @property
    @abstractmethod
    def has_several_findings(self) -> bool:
        """If so, the counts in `record.sites` are of images with a label of any finding."""

    @property
    @abstractmethod
    def task_title(self) -> str: ...

    @property
    def private(self) -> bool:
        return any(part.evaluation.private for part in self.parts)

    @property
    def decisions(self) -> list[str]:
        """The figures that say what a model's decisions achieve, for any of the findings."""
        return list(dict.fromkeys(metric for part in self.parts for metric in decisions(part.study)))

    def of_each(self, write: Callable[["FinishedRun"], Iterable[str]], of_all: str = "") -> Iterator[str]:
        """Yield the sentences that `write` has for the findings: each once, after the names of its findings.

        One that holds for all of several findings comes after `of_all`, or else alone.
        """
        if len(self.study.task.by_name) == 1:
            yield from write(self.parts[0])
            return
        said: dict[str, dict[str, None]] = {}
        for part in self.parts:
            for text in write(part):
                said.setdefault(text, {})[part.study.task.name] = None
        for text, names in said.items():
            lead = of_all if len(names) == len(self.study.task.by_name) else f"For {findings_listed(names)},"
            yield f"{lead} {continued(text)}" if lead else text

    @property
    def study(self) -> Study:
        return self.record.study

    @cached_property
    def plan(self) -> Plan:
        return self.record.plan

    @cached_property
    def models(self) -> list[Model]:
        return models_of(self.study)

    def without_ids(self, sites: Iterable[str]) -> tuple[str, ...]:
        """Return those of `sites` that have no patient ids, so that photographs stand in for patients."""
        return tuple(site for site in sites if not self.record.sites[site].has_patient_ids)

    def ungradable(self, site: str) -> tuple[int, int]:
        """Return how many photographs were left out as ungradable or poor, and out of how many."""
        told = self.record.sites[site]
        count = sum(told.excluded.get(why, 0) for why in (Category.UNGRADABLE, Category.POOR_QUALITY))
        return count, count + told.kept - told.unlabelled

    @property
    def stages(self) -> list[tuple[Stage, StageRecord]]:
        """Each stage that trained, with its record."""
        return [
            (each, self.record.stages[key]) for key, each in self.plan.stages.items() if each.kind != "given"
        ]

    @property
    def stages_of_folds(self) -> list[tuple[Stage, StageRecord]]:
        """The same as `stages`, without those of the final models."""
        return [(stage, record) for stage, record in self.stages if stage.fold != FINAL]

    def splits(self, site: str) -> list[SplitSizes]:
        """Return the sizes of the site's splits, by fold."""
        return self.record.sites[site].folds[: self.study.evaluation.folds]

    def validated(self, stage: Stage, keeper: str) -> bool:
        """Return whether `keeper`, a site or `global`, had a validation loss by which to choose a round."""
        if keeper == GLOBAL or stage.fold is None:
            return any(each.validation for each in self.record.stages[stage.key].rounds)
        # A site chooses by its own loss, also where its patients are too few for that loss to leave.
        return self.record.sites[keeper].folds[stage.fold].validation > 0

    def trained_at(self, site: str, arm: str) -> bool:
        """Return whether an arm's model had learned from this site before the study, as far as is known."""
        source = self.study.arms[arm].source
        names = source.trained_at if source else self.record.init_trained_at
        return site in names or bool(self.record.sites[site].set_aside)

    def is_pooled(self, arm: str) -> bool:
        return self.study.arms[arm].scope == "pooled"

    def start_differences(self, arm: str, other: str) -> list[str]:
        """Return the settings in which two arms' starts differ. `--init` replaces all pretrained weights."""
        ways = start_differences(self.study, arm, other)
        return [way for way in ways if not (self.record.init and way == "pretrained weights")]


@dataclass(frozen=True, eq=False)
class FinishedRun(Run):
    """The run of one finding. If its study had others, it has only the sites that label this one."""

    evaluation: Evaluation
    whole: "RunOfFindings | None" = field(default=None, repr=False)
    """The run of several findings that it is a part of."""

    @property
    def parts(self) -> list["FinishedRun"]:
        return [self]

    @property
    def has_several_findings(self) -> bool:
        return self.whole is not None

    @cached_property
    def classes(self) -> Classes:
        return classes_of(self.study.task)

    @cached_property
    def comparisons(self) -> dict[str, list[Comparison]]:
        return {site: compare(self.study, site, self.evaluation.sites[site]) for site in self.study.all_sites}

    def shipped(self, model: Model, site: str) -> Shipped:
        """Return the threshold and figures of a model as it ships. `site` holds it, unless it is global."""
        return shipped_figures(self.study, self.evaluation, model, site)

    def tests_final(self, site: str) -> bool:
        """Return whether the figures at a site are those of the final models themselves."""
        return any(each.of_folds for each in self.evaluation.sites[site].models.values())

    def about_folds(self, external: bool = True) -> str:
        """Return the sentences that end a legend, on whose figures they are, or "" if that is plain."""
        sites, text = self.study.external if external else (), ""
        if self.study.evaluation.folds > 1 and self.evaluation.within_folds:
            text = " The figures are cross-validated, and scores are ranked only within a fold."
        elif self.study.evaluation.folds > 1:
            text = " The test predictions of all folds are pooled."
        if any(map(self.tests_final, sites)):
            text += " At an external site, the figures are those of the final models."
        elif sites and text:
            text += " At an external site, every fold's model scored every image."
        return text

    def compared_at(self, site: str) -> dict[str, ComparedFigures]:
        """Return the figures of each compared column that the site has."""
        pairs = zip(self.study.evaluation.compared, self.evaluation.sites[site].compared, strict=False)
        return {wanted.column: found for wanted, found in pairs if found}

    def tests_against(
        self, site: str, column: str, model: Model
    ) -> dict[str, tuple[float | None, PairedTest | None, Note | None]]:
        """Return, by metric, the model's figure less the column's. A site's such tests are one family."""
        columns, tests = self.compared_at(site), {}
        pairings = [pairing for found in columns.values() for pairing in found.models.values()]
        family = sum(each.value is not None for pairing in pairings for each in pairing.differences.values())
        for metric, found in columns[column].models[model.key].differences.items():
            test = None if found.value is None else paired_test(found.value, found.variance, family)
            tests[metric] = found.value, test, found.note if test or found.value is None else Note.NO_SPREAD
        return tests

    @cached_property
    def ungraded(self) -> list[str]:
        """The sites whose numbers were taken for retinopathy grades, though they do not say so."""
        unchecked = has_grades(self.study) and self.record.grades_unchecked
        return [
            site for site in self.study.all_sites if unchecked and not self.record.sites[site].grading_scale
        ]

    @property
    def task_title(self) -> str:
        """The task, with the figure that its AUC is where that is not plain."""
        task, titles, positive = self.study.task, class_titles(self.study), self.classes.positive
        columns = listed(map(quoted, task.finding.columns), "or")
        remarks = [] if task.finding.columns == (SEVERITY,) else [f"label column {columns}"]
        if task.finding.scheme and not self.ungraded:
            aim = _AIMS[task.finding.scheme]
            if not all(site.grading_scale for site in self.record.sites.values()):
                aim = aim.partition(" (")[0]
            if len(titles) > 2:
                remarks.append("the AUC is of referable disease")
        elif positive:
            ill, well = (
                [quoted(t) for k, t in enumerate(titles) if (k in positive) == side] for side in (1, 0)
            )
            aim = f"telling {listed(ill)} from {listed(well)}"
        else:
            aim = f"telling apart {listed(map(quoted, titles))}"
            remarks.append("the AUC is the mean over these classes, each against the rest")
        return f"{aim} in {task.images} photographs" + (f" ({'; '.join(remarks)})" if remarks else "")

    def without(self, model: Model) -> str:
        """Return words on what a model's AUC over all sites lacks, such as some sites, or "" if nothing."""
        overall = self.evaluation.overall.get(model.key)
        if not overall or overall.auc.value is None:
            return ""
        left = {
            "where patients were too few": self.evaluation.left_out(self.study, model.key),
            "which stopped answering": [site for site in self.study.sites if site in self.record.missing],
        }
        parts = [f"without {listed(sites)}, {why}" for why, sites in left.items() if sites]
        if overall.mean_of_sites:
            parts.append(
                "the mean of the sites' AUCs, since their folds are too small to rank scores across sites"
            )
        return "; ".join(parts)

    def over_all_sites(self, model: Model) -> dict[str, Estimate]:
        """Return the model's figures over all training sites, by metric."""
        overall = self.evaluation.overall.get(model.key)
        return {name: found for name, found in overall or () if isinstance(found, Estimate)}

    @property
    def omissions(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(self.without, self.models))))

    def has(self, metric: str) -> bool:
        """Return whether any site gives this figure for any model."""
        tested = (found for site in self.evaluation.sites.values() for found in site.models.values())
        return any(each.pooled.metrics.get(metric, Estimate()).value is not None for each in tested)

    @property
    def has_patient_figures(self) -> bool:
        """Whether the sites sent figures by patient, beside those by image."""
        tested = (found for site in self.evaluation.sites.values() for found in site.models.values())
        return not self.evaluation.private and any("patient_auc" in each.pooled.metrics for each in tested)

    @property
    def has_overall(self) -> bool:
        return any(each.auc.value is not None for each in self.evaluation.overall.values())

    def tested_at(self, site: str) -> dict[Model, ModelFigures]:
        """Return the figures at a site, but for other sites' local models and those that left it out."""
        figures = self.evaluation.sites[site].models
        return {
            model: figures[model.key]
            for model in self.models
            if model.key in figures and not is_guest(self.study, model, site)
        }

    def titled_at(self, site: str) -> list[tuple[str, Model, ModelFigures]]:
        return [(title_at(model, site), model, found) for model, found in self.tested_at(site).items()]

    def rows_by_site(self, entries: Callable[[ModelFigures], list[Entry]]) -> list[Row]:
        """Return a row for each model, in a group for each site."""
        return [
            Row(title, entries(found), site_title(self.study, site))
            for site in self.study.all_sites
            for title, _, found in self.titled_at(site)
        ]


@dataclass(frozen=True, eq=False)
class RunOfFindings(Run):
    """The run of a study of several findings."""

    evaluation: StudyEvaluation

    @cached_property
    def findings(self) -> dict[str, FinishedRun]:
        """The run of each finding, by its name. In a study of given models, one may have no site."""
        findings = {}
        for name, study in studies_of(self.study, self.record.labellers).items():
            narrowed = {
                "study": study,
                "sites": {site: self.record.sites[site] for site in study.all_sites},
                "missing": [site for site in self.record.missing if site in study.all_sites],
            }
            record = self.record.model_copy(update=narrowed)
            findings[name] = FinishedRun(self.folder, record, self.evaluation.findings[name], self)
        return findings

    @property
    def parts(self) -> list[FinishedRun]:
        return [each for each in self.findings.values() if each.study.all_sites]

    @property
    def has_several_findings(self) -> bool:
        return True

    @property
    def task_title(self) -> str:
        return f"assessing {findings_listed(self.findings)} in {self.study.task.images} photographs"


def _is_whole(record: RunRecord) -> bool:
    plan = record.plan
    trained = all(key in record.stages and record.stages[key].finished for key in plan.stages)
    return (
        trained and record.steps_done == len(plan.steps) and set(record.sites) == set(record.study.all_sites)
    )


def _fits(run: FinishedRun) -> bool:
    """Return whether the figures are those of the record's sites, models and folds."""
    study, evaluation = run.study, run.evaluation
    known = {model.key for model in models_of(study)}
    tested = [found for site in evaluation.sites.values() for found in site.models.items()]
    return (
        set(evaluation.sites) == set(evaluation.bins) == set(study.all_sites)
        and set(evaluation.operating_points) == (known if classes_of(study.task).positive else set())
        and all(key in known and len(figures.folds) == study.evaluation.folds for key, figures in tested)
    )


def open_run(folder: str | Path) -> FinishedRun | RunOfFindings:
    """Return the run in `folder`. One that failed, is unfinished or is damaged is refused."""
    run = find_run(Path(folder))
    record = read_run(run)
    if record.failure:
        raise OcufedError(f"The run in {run} failed, so it has no results. The cause: {record.failure}")
    if not record.finished:
        resume = "ocufed simulate --resume" if record.simulated else "ocufed job --resume"
        raise OcufedError(
            f"The run in {run} is unfinished ({record.steps_done} of {len(record.plan.steps)} "
            f"steps done), so it has no results. Wait for it, or continue it with `{resume}`."
        )
    if not _is_whole(record):
        raise OcufedError(f"{run / RUN_FILE} lacks a site or a step of its study. Restore it from a copy.")
    evaluation, names = read_evaluation(run), record.study.task.by_name.keys()
    if evaluation.findings.keys() == names:
        first = next(iter(evaluation.findings.values()))
        opened = RunOfFindings(run, record, evaluation) if len(names) > 1 else FinishedRun(run, record, first)
        if all(map(_fits, opened.parts)):
            return opened
    raise OcufedError(f"The two files in {run / 'summaries'} belong to different runs. Restore them.")
