"""One phase at the server: what its strategy may ask for, and its rounds."""

import time
from collections.abc import Collection, Mapping
from functools import cached_property
from statistics import median_high

from torch import Tensor

from ocufed.messages import Message, TaskConfig
from ocufed.models.given import given_weights
from ocufed.models.model_file import ModelInfo, load_model
from ocufed.models.weights import pretrained_source
from ocufed.server.exchange import Exchange
from ocufed.strategies.head import WEIGHT, blank_head
from ocufed.study.plan import Phase, contributors, sigma_of, trainers
from ocufed.study.records import FINAL, GLOBAL, RoundRecord, Training
from ocufed.study.schema import TrainSettings
from ocufed.training.selection import kept_round, out_of_patience
from ocufed.training.shapes import codec_of, frozen_names, question_of, shapes_of
from ocufed.training.start import continued, fresh_weights, head_fits, with_encoder
from ocufed.updates.compression import CHANGE, RANGE, tagged, with_tag
from ocufed.updates.weighting import Arrays, Losses, Tensors, mean_loss

_CODEC = "codec"


class PhaseServer:
    def __init__(self, exchange: Exchange, phase: Phase) -> None:
        self.exchange, self.run, self.phase = exchange, exchange.run, phase
        self.progress, self.sites = self.run.progress(phase), trainers(self.run.study, phase)
        self._number = 0

    @property
    def train(self) -> TrainSettings:
        assert isinstance(self.phase.fit, TrainSettings)
        return self.phase.fit

    @property
    def sigma(self) -> float:
        return sigma_of(self.run.study)

    def last_round(self, keeper: str) -> int:
        """A final model has no validation data, so it stops where the folds' models did: at their median."""
        phase, fit = self.phase, self.phase.fit
        # With arriving images, an early stop would leave patients out.
        if phase.fold != FINAL or (isinstance(fit, TrainSettings) and fit.arriving):
            return fit.rounds
        folds = range(self.run.study.evaluation.folds)
        return median_high(self.run.progress(phase.in_fold(fold)).kept[keeper] for fold in folds)

    def record_pretrained_weights(self) -> None:
        """Their licence holds for whatever is trained from them, so a model of `--init` passes it on."""
        run = self.run
        arms = set(run.plan.arms[self.phase.key]) & set(run.study.trained_arms) - set(run.record.pretrained)
        if arms and not self.phase.start:
            source = self._init[1].pretrained_weights if run.init else pretrained_source(self.phase.model)
            run.record.pretrained |= dict.fromkeys(sorted(arms), source)

    def share_frozen_part(self) -> None:
        run, key = self.run, self.phase.frozen_key
        if key and not run.checkpoints.has_result(key):
            names = frozen_names(run.study, self.phase)
            frozen = {name: array for name, array in self._whole_start().items() if name in names}
            self.exchange.ask_or_go_on("receive", run.config(), run.study.all_sites, {"weights": frozen})
            # Saved last, so that having it means that every site has it.
            run.checkpoints.save_result(key, frozen)

    def first_weights(self) -> Arrays:
        """Without the frozen part. Where the phase before stayed at the sites, each site completes them."""
        study, phase = self.run.study, self.phase
        if phase.kind == "personalize" and phase.start:
            return self.run.checkpoints.load_result(phase.start.key)
        if phase.strategy.reads_features and not (self._given and self.progress.given == "model"):
            return blank_head(*shapes_of(study, phase).whole[WEIGHT][0])
        frozen = frozen_names(study, phase)
        return {name: array for name, array in self._whole_start().items() if name not in frozen}

    def given_weights(self) -> Arrays:
        arm = self.run.plan.arm_of(self.phase)
        return given_weights(self.run.given[arm], self.run.study.arms[arm].source, self.phase.member)

    def _whole_start(self) -> Arrays:
        study, phase = self.run.study, self.phase
        if self._given and self.progress.given == "model":
            return self._given
        fresh = fresh_weights(study, phase, pretrained=not (phase.start or self._given))
        if phase.start and not phase.start.at_sites:
            return continued(phase, fresh, self.run.checkpoints.load_result(phase.start.key))
        return with_encoder(fresh, self._given)

    @cached_property
    def _init(self) -> tuple[list[dict[str, Tensor]], ModelInfo]:
        assert self.run.init
        return load_model(self.run.init)

    @cached_property
    def _given(self) -> Arrays:
        """The model of `--init`, if this phase starts from it. The record notes how much of it fits."""
        run, phase = self.run, self.phase
        if phase.start or not run.init:
            return {}
        members, info = self._init
        whole = phase.method == "classify" and head_fits(info, run.study, phase.model)
        self.progress.given, run.record.init_trained_at = (
            "model" if whole else "encoder",
            list(info.trained_at),
        )
        return {name: tensor.numpy() for name, tensor in members[phase.member % len(members)].items()}

    def scatter_and_gather(self) -> None:
        """Rounds of local training, each ended by the strategy's step. Keeps the best round."""
        rounds, run = Rounds(self), self.run
        self.exchange.transport.run_rounds(rounds)
        config, model = run.config(rounds.done, accepted=rounds.accepted), {"weights": rounds.weights}
        fewest, changes = run.study.federation.min_sites, rounds.changes(model)
        self.record_validation(self.exchange.ask("validate", config, self.sites, model, fewest, changes))
        kept = kept_round(self.phase.fit, rounds.validation_losses)
        self.finish(run.checkpoints.load_round(self.phase.key, kept)["weights"], kept)

    def leave_to_sites(self) -> None:
        """Round by round, for the progress, the timeout and the resume that federated phases have."""
        progress, task = self.progress, "personalize" if self.phase.kind == "personalize" else "train_alone"
        while sites := [site for site in self.run.record.remaining(self.sites) if site not in progress.kept]:
            started = time.monotonic()
            tensors = {} if progress.rounds else {"weights": self.first_weights()}
            last = {site: self.last_round(site) for site in sites}
            config = self.run.config(len(progress.rounds) + 1, last_rounds=last)
            if not (answers := self.exchange.ask_or_go_on(task, config, sites, tensors)):
                break
            self.record_round(answers, started)
            self.record_validation(answers)
            curves = {site: answer.documents["curves"] for site, answer in answers.items()}
            progress.kept |= {site: each.kept for site, each in curves.items() if each.kept}
            progress.unconverged += [site for site, each in curves.items() if not each.converged]
            self.run.save()
        progress.finished = True

    def mean(self, task: str) -> tuple[Arrays, int]:
        """The mean of what the sites answer to a task that is no round, and their training images."""
        answers, means = self.ask_for_means(task, self.run.config(), {})
        self.run.checkpoints.save_result(f"{self.phase.key}.{task}", means[task])
        return means[task], sum(_sizes(answers).values())

    def next_round(self, task: str, tensors: Tensors) -> tuple[float, Arrays]:
        """The mean loss and answer of every site.

        A resumed search starts over on the stored answers, and so reaches the state in which it stopped.
        """
        run, rounds, key = self.run, self.progress.rounds, self.phase.key
        self._number = number = self._number + 1
        if number <= len(rounds) and not _same(run.checkpoints.load_round(key, number), tensors):
            del rounds[number - 1 :]  # They answered other questions, as after an upgrade.
        if number > len(rounds):
            started = time.monotonic()
            answers, means = self.ask_for_means(task, run.config(number), tensors)
            run.checkpoints.save_round(key, number, means | tensors, keep=range(number))
            self.record_round(answers, started, absent=set(self.sites) - set(answers))
            self.record_validation(answers)
            run.save()
        (kind,) = self.phase.strategy.sends[task]
        return mean_loss(rounds[number - 1].training.values()) or 0.0, run.checkpoints.load_round(
            key, number
        )[kind]

    def finish(self, weights: Arrays, kept: int, converged: bool = True) -> None:
        self.run.checkpoints.save_result(self.phase.key, weights)
        self.progress.kept, self.progress.finished = {GLOBAL: kept}, True
        self.progress.unconverged = [] if converged else [GLOBAL]

    def ask_for_means(
        self,
        task: str,
        config: TaskConfig,
        tensors: Tensors,
        fewest: int | None = None,
        instead: Mapping[str, Tensors] | None = None,
    ) -> tuple[dict[str, Message], Tensors]:
        """The sites' answers, and the size-weighted mean of each kind of tensor in them."""
        study, phase = self.run.study, self.phase
        images = 1 if study.privacy.epsilon or phase.fold is None else sum(self._enrolled().values())
        keys = {site: key for site, key in self.run.keys.items() if site in self.sites}
        config = config.model_copy(update={"images": images, "keys": keys})
        answers = self.exchange.ask(task, config, self.sites, tensors, fewest, instead)
        self.progress.clipped += sum(answer.documents["curves"].clipped for answer in answers.values())
        codec, question = codec_of(study, phase), question_of(study, phase, task, config, tensors, images)
        means = {}
        for kind in phase.strategy.sends[task]:
            sizes = self._enrolled() if kind in phase.strategy.over_enrolled else _sizes(answers)
            combined = codec.combine({site: each.tensors.pop(kind) for site, each in answers.items()}, sizes)
            means[kind] = codec.decode(question, kind, combined, sum(sizes.values()))
        return answers, means

    def _enrolled(self) -> dict[str, int]:
        assert self.phase.fold is not None
        sites = contributors(self.run.study, self.phase)
        sizes = {site: self.run.record.sites[site].folds[self.phase.fold] for site in sites}
        return {site: n.pretrain if self.phase.kind == "pretrain" else n.train for site, n in sizes.items()}

    def record_round(
        self, answers: dict[str, Message], started: float, mu: float = 0.0, absent: Collection[str] = ()
    ) -> None:
        rounds, seconds = self.progress.rounds, time.monotonic() - started
        training = _training(answers)
        rounds.append(
            RoundRecord(
                number=len(rounds) + 1, training=training, mu=mu, absent=sorted(absent), seconds=seconds
            )
        )
        for site, curve in training.items():
            self._track(f"{site}/training loss", curve.loss)

    def record_validation(self, answers: dict[str, Message]) -> None:
        """Of the newest round on record."""
        curves = {site: answer.documents["curves"].validation for site, answer in answers.items()}
        self.progress.rounds[-1].validation = {site: curve for site, curve in curves.items() if curve}
        for site, curve in self.progress.rounds[-1].validation.items():
            self._track(f"{site}/validation loss", curve.loss)
            if curve.correct is not None:
                self._track(f"{site}/validation accuracy", curve.correct / curve.images)

    def _track(self, name: str, value: float) -> None:
        """The server tracks what came through the sites' gates, so the sites need no second way out."""
        tag = f"{self.run.plan.arm_of(self.phase)}, {self.phase.title}/{name}"
        self.exchange.transport.track(tag, value, len(self.progress.rounds))


class Rounds:
    """A network's global model and its strategy's state, from round to round."""

    def __init__(self, server: PhaseServer) -> None:
        self._server, self._run, self._phase = server, server.run, server.phase
        self._rounds = server.progress.rounds
        self._parameters = shapes_of(self._run.study, self._phase).parameters
        self._codec = codec_of(self._run.study, self._phase)
        self._of_codec: Tensors = {}
        if self._rounds:
            stored = self._run.checkpoints.load_round(self._phase.key, len(self._rounds))
            self.weights, self._of_codec = stored.pop("weights"), with_tag(_CODEC, stored)
            self.state = {kind: arrays for kind, arrays in stored.items() if not kind.startswith(_CODEC)}
        else:
            self.weights = server.first_weights()
            self.state = self._phase.strategy.first_state({k: self.weights[k] for k in self._parameters})

    @property
    def done(self) -> int:
        return len(self._rounds)

    @property
    def left(self) -> int:
        """A round's validation loss comes with the next round's updates, so the newest has none yet."""
        stop = out_of_patience(self._phase.fit, self.validation_losses[:-1])
        return 0 if stop else self._server.last_round(GLOBAL) - self.done

    @property
    def validation_losses(self) -> list[Losses]:
        return [each.validation for each in self._rounds]

    @property
    def broadcast(self) -> Tensors:
        return {kind: self.state[kind] for kind in self._phase.strategy.broadcasts}

    @property
    def accepted(self) -> dict[str, int]:
        return {site: each.number for each in self._rounds for site in each.training}

    def changes(self, tensors: Tensors) -> dict[str, Tensors]:
        """Under compression, what stands for `tensors` at each site that holds the round before's."""
        packed = {
            kind: arrays for kind, arrays in with_tag(CHANGE, self._of_codec).items() if kind in tensors
        }
        brief = {kind: tensors[kind] for kind in tensors if kind not in packed} | tagged(CHANGE, packed)
        return dict.fromkeys(self._rounds[-1].training, brief) if packed else {}

    def play(self, scattered: Tensors) -> None:
        """One round, from the global model in `scattered`."""
        server, strategy, started = self._server, self._phase.strategy, time.monotonic()
        mu = strategy.next_mu([each.training for each in self._rounds]) or 0.0
        config = self._run.config(self.done + 1, mu=mu, accepted=self.accepted)
        old = self.broadcast | scattered
        tensors = old | tagged(RANGE, with_tag(RANGE, self._of_codec))
        fewest = self._run.study.federation.min_sites
        answers, means = server.ask_for_means("train", config, tensors, fewest, self.changes(tensors))
        if self._rounds:
            server.record_validation(answers)
        server.record_round(answers, started, mu, absent=set(server.sites) - set(answers))
        self.weights, self.state = strategy.step(self.weights, means, self.state, self._parameters)
        new, self._of_codec = self._codec.publish(
            old, self.broadcast | {"weights": self.weights}, means, self._of_codec
        )
        self.weights = new.pop("weights")
        self.state |= new

    def save(self) -> None:
        """The weights first, then the record that counts the round as finished."""
        keep = [self.done - 1, kept_round(self._phase.fit, self.validation_losses[:-1])]
        stored = {"weights": self.weights} | self.state | tagged(_CODEC, self._of_codec)
        self._run.checkpoints.save_round(self._phase.key, self.done, stored, keep)
        self._run.save()


def _training(answers: dict[str, Message]) -> dict[str, Training]:
    """Empty under differential privacy."""
    return {site: told for site, answer in answers.items() if (told := answer.documents["curves"].training)}


def _sizes(answers: dict[str, Message]) -> dict[str, int]:
    return dict.fromkeys(answers, 1) | {site: each.images for site, each in _training(answers).items()}


def _same(stored: Tensors, tensors: Tensors) -> bool:
    return all(
        kind in stored and (stored[kind][name] == array).all()
        for kind, arrays in tensors.items()
        for name, array in arrays.items()
    )
