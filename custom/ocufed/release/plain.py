"""The plain release: exact updates, weighted by images, and exact figures of groups that are large enough."""

from collections.abc import Callable, Mapping
from pathlib import Path

from ocufed.checks.site import site_problems
from ocufed.data.compared import read_compared
from ocufed.data.site import NO_CLASS, SiteData
from ocufed.evaluation import at_server, at_site
from ocufed.evaluation.messages import Reply, Request
from ocufed.evaluation.record import Evaluation
from ocufed.evaluation.scores import SiteScores
from ocufed.messages import TASKS, Curves, Message, Refusal, TaskConfig
from ocufed.release.release import AskForSummaries, Release, SiteRun
from ocufed.stored.scores import ScoreFiles
from ocufed.study.plan import Plan, Stage, contributors
from ocufed.study.policy import SiteSettings
from ocufed.study.records import SiteDescription
from ocufed.updates.weighting import Arrays, Tensors


class PlainRelease(Release):
    tasks = tuple(TASKS)
    summary = "statistics"
    most_summaries = 3
    tells_failures = True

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

    def enrolled_images(self, stage: Stage, sites: Mapping[str, SiteDescription]) -> dict[str, int]:
        if stage.fold is None:
            return {}
        sizes = {site: sites[site].folds[stage.fold] for site in contributors(self.study, stage)}
        return {
            site: size.pretrain if stage.kind == "pretrain" else size.train for site, size in sizes.items()
        }

    def evaluate(self, ask: AskForSummaries) -> Evaluation:
        def replies(requests: dict[str, Request]) -> dict[str, Reply]:
            answers = ask(list(requests), {"requests": requests})
            return {
                site: answers[site].documents[self.summary]
                if site in answers
                else at_server.empty_reply(request)
                for site, request in requests.items()
            }

        return at_server.evaluate(self.study, replies)

    # At a site.

    def run_folder(self, site: SiteRun) -> Path:
        return site.settings.output if site.settings.simulation else site.settings.output / site.run

    def check_site(self, site: SiteRun) -> None:
        if site.settings.simulation:
            return  # `ocufed simulate` has just run the same checks.
        found = site_problems(self.study, site.name, site.settings.folder, site.settings.public)
        if problems := [(cause, problem) for cause, problem in found if not problem.warning]:
            raise Refusal(problems[0][0], "\n".join(str(problem) for _, problem in problems))

    def check_task(self, plan: Plan, task: str, config: TaskConfig, tensors: Tensors) -> None:
        """Let the work find any fault in the tensors, since the site may tell of its failure."""

    def counts(self, data: SiteData) -> dict[str, object]:
        unlabelled = int((data.labels == "").sum())
        return {
            "kept": len(data.rows),
            "excluded": data.info.excluded,
            "unlabelled": unlabelled,
            "outside_scheme": int((data.rows["target"] == NO_CLASS).sum()) - unlabelled,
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
        cases = data.manifest.assign(target=data.rows["target"])[data.rows["target"] != NO_CLASS]
        predictions = ScoreFiles(self.run_folder(site)).read_all()
        if "model" in predictions:
            predictions = predictions[
                ~predictions["model"].isin([f"local:{name}" for name in config.missing])
            ]
        scores = SiteScores(
            cases,
            predictions.drop(columns=["source", "patient", "target"], errors="ignore"),
            splits=[
                data.split_of_row(fold)[cases.index] for fold in range(0 if data.external else settings.folds)
            ],
            readings=[
                read_compared(data, each) if policy.allows_labels(each.column) else None
                for each in settings.compared
            ],
        )
        request = config.requests[site.name]
        reply = at_site.answer(
            request, self.study, site.name, scores, min_cell=policy.min_cell, columns=policy.columns
        )
        return Message({self.summary: reply})

    def gate_fault(self, settings: SiteSettings, message: Message) -> str | None:
        return None
