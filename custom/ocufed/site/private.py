"""A site in a study under differential privacy. Nothing leaves but noised sums that its ledger has paid for.

A patient's split follows from a key and their id alone, so each patient is in one of three sets, and each
set may spend the whole epsilon. The arms share it equally.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ocufed.data.checks import label_problems, preparation_problems
from ocufed.data.site import NO_CLASS, SiteData
from ocufed.data.usage import record_use
from ocufed.evaluation.private import histogram
from ocufed.messages import Curves, Histograms, Message, Refusal, TaskConfig
from ocufed.site import enrolment, fitting, results
from ocufed.site.budget import Ledger, question_of_round
from ocufed.site.context import Site, Work
from ocufed.strategies.head import WEIGHT
from ocufed.strategies.private_probe import PrivateProbe, probabilities
from ocufed.study.plan import Phase, sigma_of
from ocufed.study.policy import SiteSettings
from ocufed.study.schema import Study
from ocufed.training.checkpoints import Checkpoints
from ocufed.training.shapes import layout_of, shapes_of
from ocufed.updates.codec import Layout
from ocufed.updates.keys import KeyRing
from ocufed.updates.noise import add_noise
from ocufed.updates.weighting import Arrays, Tensors


class PrivateSite(Site):
    def __init__(
        self, name: str, study: Study, settings: SiteSettings, run: str, keys: KeyRing | None
    ) -> None:
        super().__init__(name, study, settings, run, keys)
        if not settings.simulation:
            # The server names the run, and must not find a plain run's scores here, nor a plain run these.
            self.folder = settings.output / f"private-{run}"
            self.state = self.folder / "state"
            self.checkpoints = Checkpoints(self.state)

    def check_received(self, task: str, config: TaskConfig, tensors: Tensors) -> None:
        """Before any data are read. With other shapes, whether the work fails would tell of the patients."""
        expected: dict[str, Layout] = {}
        if task in ("receive", "moments", "gradient", "score"):
            phase = self.plan.phase_at(config.step)
            shapes, head = shapes_of(self.study, phase), layout_of(self.study, phase, "weights")
            frame = {"frame": {"centre": (head[WEIGHT][0][1:], "float64"), "spread": ((), "float64")}}
            expected = {
                "receive": {"weights": {name: shapes.whole[name] for name in shapes.frozen}},
                "moments": frame,
                "gradient": frame | {"weights": head},
                "score": {phase.key: head},
            }[task]
        found = {
            kind: {k: (a.shape, a.dtype.name) for k, a in each.items()} for kind, each in tensors.items()
        }
        if found != expected:
            raise Refusal("policy", f"The task '{task}' came with other tensors than the study's.")

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.settings)

    @cached_property
    def data(self) -> SiteData:
        data = SiteData(self.settings.folder, self.study, external=self.name not in self.study.sites)
        secret = self.ledger.open_run(self.study, self.run)
        if self.study.evaluation.split != "stable":
            data.split_key = secret
        # With other patient ids, one person could be in two of the sets.
        if changed := enrolment.what_changed(self.study, self.name, self.settings.folder, {}, self.folder):
            raise Refusal(f"changed_{changed}")
        record_use(self.folder, data, self.settings)
        return data

    def probabilities(self, phase: Phase, weights: Arrays, rows: pd.DataFrame) -> np.ndarray:
        return probabilities(weights, self.features(phase).of(rows))

    def release(self, question: str, exact: Callable[[], np.ndarray], sigma: float) -> np.ndarray:
        return self.ledger.release(self.study, self.run, question, lambda: add_noise(exact(), sigma))


def _describe(site: PrivateSite, config: TaskConfig, tensors: Tensors) -> Message:
    data = site.data
    # Whether the site takes part must not hang on one patient, so a label that the study lacks is no label.
    data.labels = data.labels.where(data.rows["target"] != NO_CLASS, "")
    for cause, check in (("preparation", preparation_problems), ("labels", label_problems)):
        if problems := [str(problem) for problem in check(site.name, data) if not problem.warning]:
            raise Refusal(cause, "\n".join(problems))
    return enrolment.introduce(site, counts={})


def _round(task: str, site: PrivateSite, config: TaskConfig, tensors: Tensors) -> Message:
    phase = site.phase(config)
    strategy, rows = phase.strategy, site.rows(phase, "train")
    assert isinstance(strategy, PrivateProbe)
    if strategy.task_of(config.round) != task:
        raise Refusal("budget", f"The study has not paid for '{task}' in round {config.round}.")
    sigma = sigma_of(site.study) / math.sqrt(strategy.share(task) * _noise_shared_by(site))
    given = rows["target"].to_numpy(), rows["patient"].to_numpy()
    noised = site.release(
        question_of_round(config),
        lambda: strategy.exact_sum(task, tensors, site.features(phase).of(rows), *given),
        sigma,
    )
    (kind,) = strategy.sends[task]
    ((shape, _),) = layout_of(site.study, phase, kind).values()
    return Message({"curves": Curves()}, {kind: {"sum": noised.reshape(shape)}})


def _noise_shared_by(site: PrivateSite) -> int:
    """Under masks only the sum is seen. Its noise must be enough without any one other site's."""
    study = site.study
    masked = study.privacy.secure_aggregation and not site.settings.policy.whole_noise
    return max(len(study.sites) - 1, 1) if masked else 1


def _histograms(site: PrivateSite, config: TaskConfig, tensors: Tensors) -> Message:
    """Of the validation scores, or with thresholds of the test scores."""
    split = "test" if config.thresholds else "validation"

    def exact(arm: str) -> np.ndarray:
        table = results.scores_of(site, arm, "global", 0).query(f"split == '{split}'")
        positive = list(site.data.classes.positive)
        score = table[[f"p_{target}" for target in positive]].to_numpy().sum(axis=1)
        truth = table["target"].isin(positive).to_numpy()
        return histogram(truth, score, table["patient"].to_numpy(), config.thresholds.get(arm))

    sigma = sigma_of(site.study)
    counts = {arm: site.release(f"{split} {arm}", partial(exact, arm), sigma) for arm in site.study.arms}
    return Message({"histograms": Histograms(split=split, counts={k: v.tolist() for k, v in counts.items()})})


PRIVATE_WORK: dict[str, Work] = {
    "describe": _describe,
    "receive": fitting.receive,
    "moments": partial(_round, "moments"),
    "gradient": partial(_round, "gradient"),
    "score": results.score,
    "summarise": _histograms,
    "finish": partial(results.finish, page_may_fail=True),
}
