"""A stage's history: what the sites reported of each round, in the run's record and in TensorBoard."""

import time
from collections.abc import Callable, Mapping
from statistics import median_high

from ocufed.messages import Message
from ocufed.recipe import TrainSettings
from ocufed.server.inquiry import curves_in
from ocufed.server.run import Run
from ocufed.stored.runs import RoundRecord
from ocufed.study.plan import FINAL, Stage, trainers


class History:
    def __init__(self, run: Run, stage: Stage, track: Callable[[str, float, int], None]) -> None:
        self._run, self._stage, self._track = run, stage, track
        self.rounds = run.progress(stage).rounds

    def last_round(self, keeper: str) -> int:
        """Return the round after which the model of `keeper`, a site or `global`, is finished at the latest.

        A final model has no validation data, so it stops at the median of the rounds that the folds kept.
        """
        run, stage = self._run, self._stage
        # With arriving images, an early stop would leave patients out.
        if stage.fold != FINAL or (isinstance(stage.fit, TrainSettings) and stage.fit.arriving):
            return stage.fit.rounds
        in_folds = (run.plan.in_fold(stage, fold) for fold in range(run.study.evaluation.folds))
        return median_high(run.progress(each).kept[keeper] for each in in_folds)

    def add_round(
        self, answers: Mapping[str, Message], started: float, settings: Mapping[str, float] | None = None
    ) -> None:
        """Add a round with the sites' training losses. `started` is its start by `time.monotonic`."""
        training = {site: each.training for site, each in curves_in(answers).items() if each.training}
        # A site that trains a model of its own may have finished before the others, and is then not absent.
        expected = [] if self._stage.at_sites else trainers(self._run.study, self._stage)
        self.rounds.append(
            RoundRecord(
                number=len(self.rounds) + 1,
                training=training,
                settings=dict(settings or {}),
                present=[] if list(training) == list(answers) else list(answers),
                absent=[site for site in expected if site not in answers],
                seconds=time.monotonic() - started,
            )
        )
        for site, curve in training.items():
            self._show(f"{site}/training loss", curve.loss)

    def add_validation(self, answers: Mapping[str, Message]) -> None:
        """Add the sites' validation losses to the newest round."""
        told = {site: each.validation for site, each in curves_in(answers).items()}
        self.rounds[-1].validation = {site: curve for site, curve in told.items() if curve}
        for site, curve in self.rounds[-1].validation.items():
            self._show(f"{site}/validation loss", curve.loss)
            if curve.correct is not None:
                self._show(f"{site}/validation accuracy", curve.correct / curve.images)

    def _show(self, name: str, value: float) -> None:
        # The server tracks what came through the sites' gates, so the sites need no second way out.
        tag = f"{self._run.plan.arm_of(self._stage)}, {self._stage.title}/{name}"
        self._track(tag, value, len(self.rounds))
