"""A finished run, as the report sees it: its two summary files and what follows from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.evaluation.comparisons import Comparison, compare
from ocufed.evaluation.messages import ModelFigures
from ocufed.evaluation.models import Model, is_guest, models_of
from ocufed.evaluation.record import Evaluation, read_evaluation
from ocufed.report.table import Entry, Row
from ocufed.report.wording import site_title, title_at
from ocufed.study.classes import Classes, classes_of
from ocufed.study.plan import Plan, plan_study
from ocufed.study.records import RUN_FILE, RunRecord, find_run, read_run
from ocufed.study.schema import Study

# No site can bear this name, because it has a space.
ALL_SITES = "all sites"


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    record: RunRecord
    evaluation: Evaluation

    @property
    def study(self) -> Study:
        return self.record.study

    @cached_property
    def classes(self) -> Classes:
        return classes_of(self.study.task)

    @cached_property
    def plan(self) -> Plan:
        return plan_study(self.study)

    @cached_property
    def models(self) -> list[Model]:
        return models_of(self.study)

    @cached_property
    def comparisons(self) -> dict[str, list[Comparison]]:
        return {site: compare(self.study, site, self.evaluation.sites[site]) for site in self.study.all_sites}

    def tested_at(self, site: str, *, guests: bool = False) -> dict[Model, ModelFigures]:
        """`guests` adds the other training sites' local models."""
        figures = self.evaluation.sites[site].models
        return {
            model: figures[model.key]
            for model in self.models
            if model.key in figures and (guests or not is_guest(self.study, model, site))
        }

    def titled_at(self, site: str) -> list[tuple[str, Model, ModelFigures]]:
        return [(title_at(model, site), model, found) for model, found in self.tested_at(site).items()]

    def rows_by_site(self, entries: Callable[[ModelFigures], list[Entry]]) -> list[Row]:
        """A row for each model, in a group for each site."""
        return [
            Row(title, entries(found), site_title(self.study, site))
            for site in self.study.all_sites
            for title, _, found in self.titled_at(site)
        ]


def _is_whole(record: RunRecord) -> bool:
    plan = plan_study(record.study)
    trained = all(key in record.phases and record.phases[key].finished for key in plan.phases)
    return (
        trained and record.steps_done == len(plan.steps) and set(record.sites) == set(record.study.all_sites)
    )


def _fits(evaluation: Evaluation, study: Study) -> bool:
    known = {model.key for model in models_of(study)}
    tested = [found for site in evaluation.sites.values() for found in site.models.items()]
    return (
        set(evaluation.sites) == set(evaluation.bins) == set(study.all_sites)
        and set(evaluation.operating_points) == (known if classes_of(study.task).positive else set())
        and all(key in known and len(figures.folds) == study.evaluation.folds for key, figures in tested)
    )


def open_run(folder: str | Path) -> FinishedRun:
    """Refuses a run that failed, is unfinished, or is damaged."""
    run = find_run(Path(folder))
    record = read_run(run)
    if record.failure:
        raise OcufedError(f"The run in {run} failed, so it has no results. The cause: {record.failure}")
    if not record.finished:
        resume = "ocufed simulate --resume" if record.simulated else "ocufed job --resume"
        raise OcufedError(
            f"The run in {run} is unfinished ({record.steps_done} of {len(plan_study(record.study).steps)} "
            f"steps done), so it has no results. Wait for it, or continue it with `{resume}`."
        )
    if not _is_whole(record):
        raise OcufedError(f"{run / RUN_FILE} lacks a site or a step of its study. Restore it from a copy.")
    evaluation = read_evaluation(run)
    if not _fits(evaluation, record.study):
        raise OcufedError(f"The two files in {run / 'summaries'} belong to different runs. Restore them.")
    return FinishedRun(run, record, evaluation)
