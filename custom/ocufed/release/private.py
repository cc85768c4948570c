"""The release under differential privacy. Nothing leaves but noised sums that the site's ledger has paid for.

The one exception tells of no patient: the summary of a public set. A patient's split follows from a key and
their id alone, so each patient is in one of three sets, and each set may spend the whole epsilon. The arms
share it equally. All findings leave in the same releases, so they cost no more than one does.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import logit

from ocufed.checks.data import label_problems, patient_id_problems, preparation_problems
from ocufed.checks.site import public_set_problems
from ocufed.data.site import SiteData
from ocufed.data.usage import USAGE_FILE
from ocufed.evaluation import private_findings
from ocufed.evaluation.record import StudyEvaluation
from ocufed.evaluation.scores import DEFAULT_THRESHOLD
from ocufed.messages import Curves, Histograms, Message, Refusal, TaskConfig
from ocufed.methods.head_method import CALIBRATION, GRADIENT, MOMENTS, PUBLIC_BASIS
from ocufed.methods.private_head import PrivateHead
from ocufed.release.ledger import Ledger, question_of_round, sketch_of
from ocufed.release.ledger_setup import PRIVATE_RUN
from ocufed.release.release import AskForSummaries, Release, SiteRun, layout_in
from ocufed.stored.scores import ScoreFiles
from ocufed.study.classes import head_sizes
from ocufed.study.plan import Plan, Stage
from ocufed.study.policy import SiteSettings
from ocufed.study.privacy import peers_sharing_noise, public_sets_of_heads, sigma_of
from ocufed.study.records import GLOBAL, SiteDescription
from ocufed.study.schema import UNNAMED, Study
from ocufed.training.shapes import layout_of, shapes_of
from ocufed.updates.codec import Layout
from ocufed.updates.noise import add_noise
from ocufed.updates.weighting import Arrays, Tensors

# The documents, and the parts of a site's description, that tell of no patient.
_WITHOUT_COST = {"task_id", "description", "key", "curves", "gate_log"}
_SAME_FOR_ANY_PATIENTS = {
    "preprocessing",
    "grading_scale",
    "has_patient_ids",
    "findings",
    "public_sets",
    "min_cell",
    "releases_models",
    "machine",
}
_ROUNDS = (MOMENTS, GRADIENT, CALIBRATION)
_CHECKS = {"preparation": preparation_problems, "labels": label_problems, "patient_ids": patient_id_problems}


class PrivateRelease(Release):
    tasks = ("describe", "receive", PUBLIC_BASIS, *_ROUNDS, "score", "summarise", "finish")
    summary = "histograms"
    tells_failures = False

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._lacking: set[str] = set()
        """At a site: the findings that it has no column of. Its own data say so, and never the server."""

    def weight(self, curves: Curves) -> int:
        """Return the same weight for every site, since their updates are sums and their counts stay."""
        return 1

    def divisor(self, config: TaskConfig) -> int:
        """Return 1, whatever the server says: the sites' noises must add up exactly, so none is rounded."""
        return 1

    # At the server.

    @property
    def may_lose_sites(self) -> bool:
        """Never, since the sites' shares of the noise need each other."""
        return False

    @property
    def sigma(self) -> float:
        return sigma_of(self.study)

    @property
    def most_summaries(self) -> int:
        return 2

    def enrolled_images(self, stage: Stage, sites: Mapping[str, SiteDescription]) -> dict[str, int]:
        return {}

    def evaluate(self, labellers: Mapping[str, list[str]], ask: AskForSummaries) -> StudyEvaluation:
        def counts(sites: Sequence[str], thresholds: private_findings.Thresholds) -> private_findings.Counts:
            sent = {arm: each.get(UNNAMED, each) for arm, each in thresholds.items()}
            answers = ask(sites, {"thresholds": sent})
            return {site: answer.documents[self.summary].counts for site, answer in answers.items()}

        return private_findings.evaluate(self.study, labellers, counts)

    # At a site.

    def run_folder(self, site: SiteRun) -> Path:
        # The server names the run, and must not find a plain run's scores here, nor a plain run these.
        output = site.settings.output
        return output if site.settings.simulation else output / f"{PRIVATE_RUN}{site.run}"

    def check_site(self, site: SiteRun) -> None:
        """Make only the checks of how the site was prepared, and none of what its patients have."""
        data = self.open_data(site)
        # So a label that the study does not know counts as no label. Named findings show the checks no cell.
        data.by_finding = {
            name: each.without_unread() if name == UNNAMED else each.without_labels()
            for name, each in data.by_finding.items()
        }
        for cause, check in _CHECKS.items():
            if problems := [str(problem) for problem in check(site.name, data) if not problem.warning]:
                raise Refusal(cause, "\n".join(problems))
        refuse_unfit_public_sets(self.study, site)

    def check_task(self, plan: Plan, task: str, config: TaskConfig, tensors: Tensors) -> None:
        """Refuse tensors of other shapes: whether the work then failed would tell of the patients."""
        expected: dict[str, Layout] = {}
        if task in ("receive", *_ROUNDS, "score"):
            stage = plan.stage_at(config.step)
            shapes, head = shapes_of(self.study, stage), layout_of(self.study, stage, "weights")
            if task == "receive":
                expected = {"weights": {name: shapes.whole[name] for name in shapes.frozen}}
            elif task == "score":
                expected = {stage.key: head}
            else:
                expected = _method(stage).received_layouts(task, head, with_basis="basis" in tensors)
        if {kind: layout_in(arrays) for kind, arrays in tensors.items()} != expected:
            raise Refusal("policy", f"The task '{task}' came with other tensors than the study's.")

    def note_task(self, site: SiteRun, plan: Plan, task: str, config: TaskConfig, tensors: Tensors) -> None:
        """Refuse a task that was asked before about other weights or thresholds."""
        about = [tensors[kind][name] for kind in sorted(tensors) for name in sorted(tensors[kind])]
        if task in _ROUNDS:
            # A round that may calibrate or descend is paid for once, so it is one question under either task.
            question = f"{MOMENTS if task == MOMENTS else GRADIENT} of {question_of_round(config)}"
        elif task in ("receive", "score"):
            stage = plan.stage_at(config.step)
            question = f"{task} {stage.frozen_key if task == 'receive' else stage.key}"
        elif task == "summarise" and config.thresholds:
            # Log odds, since the thresholds of a sure head differ only in their last digits.
            thresholds = [each for arm in self.study.arms for each in self._thresholds(config, arm).values()]
            question, about = task, list(logit(thresholds))
        else:
            return
        Ledger(site.settings).require_same(site.run, question, sketch_of(about))

    def open_data(self, site: SiteRun) -> SiteData:
        begun = (self.run_folder(site) / USAGE_FILE).exists()
        data, secret = self.offered_data(site), Ledger(site.settings).open_run(self.study, site.run, begun)
        if self.study.evaluation.split != "stable":
            data.split_key = secret
        if self.study.task.findings:
            data = data.read_cell_by_cell()
            self._lacking = self.study.task.findings.keys() - data.findings
        return data

    def counts(self, site: SiteRun, data: SiteData) -> dict[str, object]:
        return {}

    def head_update(
        self, site: SiteRun, stage: Stage, task: str, config: TaskConfig, exact: Callable[[], Arrays]
    ) -> Arrays:
        method = _method(stage)
        if not method.pays_for(task, config.round):
            raise Refusal("budget", f"The study has not paid for '{task}' in round {config.round}.")
        ledger, question = Ledger(site.settings), question_of_round(config)
        shares = self._shares_of_noise(site, config, ledger.has_shared_noise(site.run, question))
        (kind,) = method.sends[task]
        ((name, (shape, _)),) = layout_of(self.study, stage, kind).items()

        def with_noise(values: np.ndarray, sharers: int) -> np.ndarray:
            return add_noise(values, self.sigma / math.sqrt(method.share(task) * sharers))

        def noised() -> np.ndarray:
            total = with_noise(exact()[name], shares)
            lacks = [each in self._lacking for each in self.study.task.by_name]
            if not (blank := method.rows_about(task, head_sizes(self.study.task), lacks)).any():
                return total
            # These rows tell of no patient here. They get only the share of the noise that peers count on.
            peers = peers_sharing_noise(self.study, site.name)
            return np.where(blank, with_noise(np.zeros(shape), len(peers)) if peers else 0, total)

        answer = ledger.release(self.study, site.run, question, noised, shared_noise=shares > 1)
        return {name: answer.reshape(shape)}

    def curves(self, exact: Callable[[], Curves]) -> Curves:
        return Curves()

    def summarise(self, site: SiteRun, data: SiteData, config: TaskConfig) -> Message:
        """Return noised histograms: of the validation scores, or around thresholds of the test scores."""
        split = "test" if config.thresholds else "validation"
        labelled = [name for name in self.study.task.by_name if name not in self._lacking]

        def exact(arm: str) -> np.ndarray:
            table = ScoreFiles(self.run_folder(site)).read(arm, GLOBAL, 0)
            thresholds = self._thresholds(config, arm)
            return private_findings.site_counts(self.study, labelled, table, split, thresholds)

        counts = {
            arm: self._noised(site, f"{split} {arm}", partial(exact, arm), self.sigma).tolist()
            for arm in self.study.arms
        }
        return Message({self.summary: Histograms(split=split, counts=counts)})

    def gate_fault(self, settings: SiteSettings, message: Message) -> str | None:
        if PUBLIC_BASIS in message.tensors:
            is_free = bool(public_sets_of_heads(self.study, settings.public))
            if is_free and len(message.tensors) == 1 and message.documents.keys() == {"task_id"}:
                return None
        elif self._is_booked(Ledger(settings), message) and self._holds_nothing_else(message):
            return None
        return "a release that the privacy ledger has not paid for"

    def _thresholds(self, config: TaskConfig, arm: str) -> dict[str, float]:
        """Return an arm's threshold for each of the study's findings, whatever the server has left out."""
        sent = config.thresholds.get(arm, {})
        by_name = sent if isinstance(sent, dict) else {UNNAMED: sent}
        return {name: by_name.get(name, DEFAULT_THRESHOLD) for name in self.study.task.by_name}

    def _noised(
        self, site: SiteRun, question: str, exact: Callable[[], np.ndarray], sigma: float
    ) -> np.ndarray:
        return Ledger(site.settings).release(
            self.study, site.run, question, lambda: add_noise(exact(), sigma)
        )

    def _shares_of_noise(self, site: SiteRun, config: TaskConfig, shared_before: bool) -> int:
        """Return the number by which the site divides the variance of a round's noise.

        Under masks only the sum is seen, and its noise must be enough without any one other site's. So each
        of K sites adds 1/(K-1) of it, if it has approved the keys of all the others. Approving some is not
        enough, since those may add as little as 1/(K-1) themselves. The keys' signatures are checked when
        the masks are made, before any answer.
        """
        peers, policy = peers_sharing_noise(self.study, site.name), site.settings.policy
        if not peers:
            return 1
        signers = {name: key.signer for name, key in config.keys.items()}
        approved = all(peer in policy.peers and policy.peers[peer] == signers.get(peer) for peer in peers)
        if shared_before and not approved:
            raise Refusal("peers")
        return len(peers) if approved and not policy.whole_noise else 1

    def _is_booked(self, ledger: Ledger, message: Message) -> bool:
        """Return whether the message's tensors and histograms are the answers that the ledger holds."""
        task, masked = message.documents["task_id"], self.study.privacy.secure_aggregation
        # Masked values cannot be compared, so for them the ledger need only have the question.
        releases = [
            (question_of_round(task), None if masked else array)
            for arrays in message.tensors.values()
            for array in arrays.values()
        ]
        if told := message.documents.get(self.summary):
            releases += [(f"{told.split} {arm}", counts) for arm, counts in told.counts.items()]
        for question, values in releases:
            stored = ledger.answer(task.run, question)
            if stored is None or not (values is None or np.array_equal(stored, np.ravel(values))):
                return False
        return True

    def _holds_nothing_else(self, message: Message) -> bool:
        documents = message.documents
        told = (
            documents["description"].model_dump(exclude_defaults=True) if "description" in documents else {}
        )
        return (
            documents.keys() <= _WITHOUT_COST | {self.summary}
            and len(message.tensors) <= 1
            and documents.get("curves", Curves()) == Curves()
            and told.keys() <= _SAME_FOR_ANY_PATIENTS
        )


def refuse_unfit_public_sets(study: Study, site: SiteRun) -> None:
    """Raise `Refusal` if a public set that the site holds is unusable, or has the site's own photographs."""
    found = public_set_problems(study, site.name, site.settings.folder, site.settings.public)
    if problems := [(cause, problem) for cause, problem in found if not problem.warning]:
        raise Refusal(problems[0][0], "\n".join(str(problem) for _, problem in problems))


def _method(stage: Stage) -> PrivateHead:
    """Return the stage's method. A private study with any other is refused as it is loaded."""
    assert isinstance(stage.method, PrivateHead)
    return stage.method
