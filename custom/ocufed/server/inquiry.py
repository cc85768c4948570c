"""A task that is out. It accepts only whole, current and sound answers, and combines their updates."""

from collections.abc import Collection, Mapping, Sequence

from ocufed.errors import OcufedError
from ocufed.messages import ERROR_LOG, TASKS, Curves, Message, TaskConfig
from ocufed.release.masked_curves import readable_curves
from ocufed.server.run import Run, Waiting
from ocufed.stored.checkpoints import LostState
from ocufed.study.plan import Stage, sent_in, trainers
from ocufed.study.privacy import is_masked
from ocufed.updates.weighting import Tensors


class Inquiry:
    def __init__(
        self,
        run: Run,
        task: str,
        config: TaskConfig,
        sites: Sequence[str],
        tensors: Tensors | None = None,
        fewest: int | None = None,
        instead: Mapping[str, Tensors] | None = None,
    ) -> None:
        """With `fewest`, sites may stay silent while that many answer. Those in `instead` get other tensors.

        A site that the study has gone on without is not asked.
        """
        asked = run.record.remaining(sites)
        if sites and not asked and fewest != 0:
            raise OcufedError(f"The study went on without site {sites[0]}, and now needs it. Start afresh.")
        self.run, self.task, self.config, self.tensors = run, task, config, tensors or {}
        self.parcels = {site: (instead or {}).get(site, self.tensors) for site in asked}
        """The tensors that go to each site."""
        self.fewest = len(asked) if fewest is None else min(fewest, len(asked))
        self._answers: dict[str, Message] = {}
        run.waiting = self.waiting = Waiting(task, config.round, set(asked))

    @property
    def answers(self) -> dict[str, Message]:
        """The accepted answers, in the order of the sites' names, whichever came first."""
        return dict(sorted(self._answers.items()))

    def accept(self, site: str, message: Message) -> None:
        """Keep a site's answer, or raise an error that names the site and what is wrong."""
        self.waiting.sites.discard(site)
        if error := message.documents.get("error"):
            failure = LostState if error.cause == "checkpoint" else OcufedError
            raise failure(f"Site {site} failed: {error}. The site has the details in its {ERROR_LOG}.")
        if (answered := message.documents["task_id"]) != self.config.task_id():
            raise OcufedError(
                f"Site {site} answered for round {answered.round} of step {answered.step}, "
                f"and not for round {self.config.round} of step {self.config.step}. The answer was refused."
            )
        required = set(TASKS[self.task])
        if self.task == "summarise":
            required.add(self.run.release.summary)
        if self.config.step < len(self.run.plan.steps):
            stage = self.run.plan.stage_at(self.config.step)
            kinds = sent_in(self.run.study, stage).get(self.task, ())
            required.update(["local_model"] if self.task == "release" else kinds)
            for kind, arrays in message.tensors.items():
                if fault := self.run.release.tensor_fault(stage, kind, arrays):
                    raise OcufedError(f"Site {site} sent {fault}. The update was refused.")
        if missing := required - message.documents.keys() - message.tensors.keys():
            raise OcufedError(
                f"Site {site} sent no {' and no '.join(sorted(missing))}. The answer was refused."
            )
        self._answers[site] = message


class UpdateInquiry(Inquiry):
    """A task that the sites which train in a stage answer with updates, or with their losses alone."""

    def __init__(
        self,
        run: Run,
        stage: Stage,
        task: str,
        config: TaskConfig,
        tensors: Tensors,
        fewest: int | None = None,
        instead: Mapping[str, Tensors] | None = None,
    ) -> None:
        sites = trainers(run.study, stage)
        self._stage, self._enrolled = stage, run.release.enrolled_images(stage, run.record.sites)
        keys = {site: key for site, key in run.keys.items() if site in sites}
        settled = {
            "images": sum(self._enrolled.values()),
            "keys": keys,
            "covers": run.covers,
            "validators": _validators(run, stage),
        }
        config = config.model_copy(update=settled)
        super().__init__(run, task, config, sites, tensors, fewest, instead)

    @property
    def weights(self) -> dict[str, int]:
        """The weight in the mean of each site that has answered. Under masks, only their total is known."""
        return {site: self.run.release.weight(each) for site, each in curves_in(self.answers).items()}

    def combine(self, over_enrolled: Collection[str] = ()) -> Tensors:
        """Return the weighted mean of each kind of tensor, and free the sites' own.

        For the kinds in `over_enrolled`, a site that did not answer counts with an update of zero.
        """
        release, answers = self.run.release, self.answers
        codec = release.codec(self._stage, self.task)
        question = release.question(self._stage, self.task, self.config, self.tensors)
        means = {}
        for kind in sent_in(self.run.study, self._stage)[self.task]:
            weights = self._enrolled if kind in over_enrolled else self.weights
            combined = codec.combine(
                {site: each.tensors.pop(kind) for site, each in answers.items()}, weights
            )
            means[kind] = codec.decode(question, kind, combined, sum(weights.values()))
        self.run.progress(self._stage).clipped += sum(each.clipped for each in curves_in(answers).values())
        return means


def curves_in(answers: Mapping[str, Message]) -> dict[str, Curves]:
    """Return the losses and counts in the sites' answers: by site, or under masks as one sum."""
    return readable_curves({site: answer.documents["curves"] for site, answer in answers.items()})


def _validators(run: Run, stage: Stage) -> list[str]:
    """Return the sites whose validation losses are summed under masks. A sum of one would be its own.

    A head's solver reads no validation loss, so none is asked for.
    """
    if stage.method.reads_features or not is_masked(run.study, stage):
        return []
    able = [
        each for each in trainers(run.study, stage) if stage.fold in run.record.sites[each].validating_folds
    ]
    return able if len(able) > 1 else []
