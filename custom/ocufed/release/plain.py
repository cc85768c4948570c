"""The plain release: exact updates, weighted by images, and exact figures of groups that are large enough."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ocufed.checks.groups import cover_problems, settled_cohort
from ocufed.checks.site import site_problems
from ocufed.data.compared import read_compared
from ocufed.data.site import SiteData
from ocufed.data.targets import only_targets
from ocufed.errors import OcufedError
from ocufed.evaluation import findings
from ocufed.evaluation.messages import AskFigures, Replies, Requests
from ocufed.evaluation.photography import traits_of
from ocufed.evaluation.record import StudyEvaluation
from ocufed.evaluation.scores import SiteScores
from ocufed.groups.head_sums import Covers
from ocufed.groups.history import Archive
from ocufed.groups.run import CohortInRun
from ocufed.messages import TASKS, Curves, Message, Refusal, TaskConfig, is_full_disk
from ocufed.methods.head_method import GRADIENT, MOMENTS
from ocufed.release.release import AskForSummaries, Release, SiteRun
from ocufed.stored.scores import ScoreFiles
from ocufed.study.plan import Plan, Stage, contributors
from ocufed.study.policy import SiteSettings
from ocufed.study.problems import Problem
from ocufed.study.records import SiteDescription
from ocufed.study.schema import Study
from ocufed.updates.weighting import Arrays, Tensors


class PlainRelease(Release):
    tasks = tuple(TASKS)
    summary = "statistics"
    tells_failures = True

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._settled: CohortInRun | None = None
        self._agreed: Covers | None = None

    def weight(self, curves: Curves) -> int:
        return curves.training.images if curves.training else 0

    def divisor(self, config: TaskConfig) -> int:
        return config.images

    # At the server.

    @property
    def may_lose_sites(self) -> bool:
        return bool(self.study.federation.min_sites)

    @property
    def sigma(self) -> float:
        return 0.0

    @property
    def most_summaries(self) -> int:
        return 4 if findings.has_combined_decision(self.study) else 3

    def enrolled_images(self, stage: Stage, sites: Mapping[str, SiteDescription]) -> dict[str, int]:
        if stage.fold is None:
            return {}
        sizes = {site: sites[site].folds[stage.fold] for site in contributors(self.study, stage)}
        return {
            site: size.pretrain if stage.kind == "pretrain" else size.train for site, size in sizes.items()
        }

    def evaluate(self, labellers: Mapping[str, list[str]], ask: AskForSummaries) -> StudyEvaluation:
        def replies(requests: dict[str, Requests]) -> dict[str, Replies]:
            answers = ask(list(requests), {"requests": requests})
            return {site: answer.documents[self.summary] for site, answer in answers.items()}

        return findings.evaluate(self.study, labellers, replies)

    # At a site.

    def run_folder(self, site: SiteRun) -> Path:
        return site.settings.output if site.settings.simulation else site.settings.output / site.run

    def check_site(self, site: SiteRun) -> None:
        if site.settings.simulation:
            return  # `ocufed simulate` has just run the same checks.
        settings = site.settings
        found = site_problems(self.study, site.name, settings.folder, settings.public, settings.policy)
        if problems := [(cause, problem) for cause, problem in found if not problem.warning]:
            raise Refusal(problems[0][0], "\n".join(str(problem) for _, problem in problems))

    def check_task(self, plan: Plan, task: str, config: TaskConfig, tensors: Tensors) -> None:
        """Let the work find any fault in the tensors, since the site may tell of its failure."""

    def note_task(self, site: SiteRun, plan: Plan, task: str, config: TaskConfig, tensors: Tensors) -> None:
        """Let a head's sums leave only if the sites cover for each other, and record them before they do.

        The server lists what each site lends. Masks are bound to the list, and each site checks its own line.
        """
        is_rehearsal = task == "describe" and bool(config.covers)
        if not (task in (MOMENTS, GRADIENT) or is_rehearsal) or config.covers == self._agreed:
            return
        with _recording():
            cohort = self._cohort(site).as_of_now()
        if not (sums := cohort.sums):
            return
        lengths = {name: len(each) for name, each in config.covers.items()}
        is_whole = lengths == dict.fromkeys(self.study.sites, len(sums.covers))
        if not (is_whole and config.covers[site.name] == sums.covers):
            raise Refusal("keys", "The server's list of what the sites cover is not what they told it.")
        for cause, problem in cover_problems(site.name, cohort, config.covers):
            raise Refusal(cause, str(problem))
        # In a simulation, another site's process may send this site's sums, for a pooled arm.
        if site.settings.simulation or not is_rehearsal:
            with _recording():
                self._cohort(site).note_sums(sums.among(site.name, config.covers))
            self._agreed = config.covers

    def open_data(self, site: SiteRun) -> SiteData:
        return self._cohort(site).cohort.data

    def _cohort(self, site: SiteRun) -> CohortInRun:
        if not self._settled:
            archive, folder, data = Archive.of(site.settings), self.run_folder(site), self.offered_data(site)
            with _recording():
                cohort = settled_cohort(
                    f"site {site.name}", data, site.settings.policy.min_cell, archive, folder
                )
                if isinstance(cohort, Problem):
                    raise Refusal("small_group", str(cohort))
                self._settled = CohortInRun(folder, cohort, archive)
        return self._settled

    def counts(self, site: SiteRun, data: SiteData) -> dict[str, object]:
        unlabelled = int(np.all([each.labels == "" for each in data.by_finding.values()], axis=0).sum())
        labelled, sums = data.rows[data.is_labelled], self._cohort(site).cohort.sums
        return {
            "held_back": int(labelled["patient"].isin(data.held_back).sum()),
            "set_aside": int(labelled["patient"].isin(data.set_aside).sum()),
            "unrecorded": data.is_unrecorded,
            "covers": sums.covers if sums else [],
            "kept": len(data.rows),
            "excluded": data.info.excluded,
            "unlabelled": unlabelled,
            "outside_scheme": len(data.rows) - len(labelled) - unlabelled,
            "folds": data.sizes(),
        }

    def head_update(
        self, site: SiteRun, stage: Stage, task: str, config: TaskConfig, exact: Callable[[], Arrays]
    ) -> Arrays:
        return exact()

    def curves(self, exact: Callable[[], Curves]) -> Curves:
        return exact()

    def summarise(self, site: SiteRun, data: SiteData, config: TaskConfig) -> Message:
        policy, settings = site.settings.policy, self.study.evaluation
        cases = data.manifest.assign(**only_targets(data.rows))[data.is_labelled]
        files = ScoreFiles(self.run_folder(site))
        predictions = files.read_all()
        if "model" in predictions:
            predictions = predictions[
                ~predictions["model"].isin([f"local:{name}" for name in config.missing])
            ]
        asked, first = config.requests[site.name], data.about(self.study.task.first_name)
        wants_figures = any(isinstance(each.body, AskFigures) for each in asked.findings.values())
        scores = SiteScores(
            cases,
            predictions.drop(columns=["source", "patient", *only_targets(data.rows)], errors="ignore"),
            splits=[
                data.split_of_row(fold)[cases.index] for fold in range(0 if data.external else settings.folds)
            ],
            readings=[
                read_compared(first, each) if policy.allows_labels(each.column) else None
                for each in settings.compared
            ],
            held_back=data.held_back | data.set_aside if data.external else data.held_back,
            set_aside=data.set_aside,
            traits=traits_of(data, policy.columns) if wants_figures else {},
            labels={name: each.column.cells for name, each in data.by_finding.items() if each.column},
        )
        run = self._cohort(site)
        with _recording():
            cohort = run.as_of_now()
        register = cohort.register()
        reply = findings.answer(
            asked,
            self.study,
            site.name,
            scores,
            data.findings,
            register=register,
            columns=() if cohort.nearly_repeats else policy.columns,
            keep_changes=files.write_changed_decisions,
        )
        with _recording():
            run.note_counts(register)
        return Message({self.summary: reply})

    def gate_fault(self, settings: SiteSettings, message: Message) -> str | None:
        return None


@contextmanager
def _recording() -> Iterator[None]:
    """Refuse the task if the site's record of its releases cannot be read or written."""
    try:
        yield
    except (OSError, OcufedError) as error:
        if is_full_disk(error):
            raise
        raise Refusal("history", str(error)) from error
