"""One stage at the server. Its scope says who holds the model, and its kind of method how it is trained."""

import time

from ocufed.messages import TaskConfig
from ocufed.methods.given import Given
from ocufed.methods.head_method import MOMENTS, PUBLIC_BASIS, HeadMethod
from ocufed.methods.local_steps import LocalSteps
from ocufed.methods.method import Solution
from ocufed.models.given import given_weights
from ocufed.recipe import TrainSettings
from ocufed.server.exchange import Exchange
from ocufed.server.history import History
from ocufed.server.inquiry import UpdateInquiry
from ocufed.server.rounds import Rounds
from ocufed.server.start import Start
from ocufed.study.classes import head_sizes, positive_rows
from ocufed.study.plan import Stage, sends_tuned_moments, trainers
from ocufed.study.records import GLOBAL
from ocufed.training.selection import kept_round
from ocufed.updates.weighting import Arrays, Tensors, mean_loss


def run_stage(exchange: Exchange, stage: Stage) -> None:
    """Train a stage to its end, from wherever its record stands."""
    run, method = exchange.run, stage.method
    start, history = Start(run, stage), History(run, stage, exchange.transport.track)
    start.record_origin()
    _share_frozen_part(exchange, stage, start)
    progress = run.progress(stage)
    if stage.at_sites:
        _leave_to_sites(exchange, stage, start, history)
    else:
        if isinstance(method, LocalSteps):
            result = _train_in_rounds(
                exchange, stage, Rounds(run, stage, method, history, start.trained_part), history
            )
        elif isinstance(method, HeadMethod):
            assert isinstance(stage.fit, TrainSettings)
            result = method.solve(_HeadSearch(exchange, stage, history), start.trained_part(), stage.fit)
        else:
            assert isinstance(method, Given)
            result = Solution(
                given_weights(run.given[run.plan.arm_of(stage)], method.source, stage.member), 0
            )
        run.checkpoints.save_result(stage.key, result.weights)
        if sends_tuned_moments(run.study, stage):
            _gather_moments(exchange, stage, result.weights)
        progress.kept, progress.unconverged = {GLOBAL: result.round}, [] if result.converged else [GLOBAL]
    progress.finished = True


def _share_frozen_part(exchange: Exchange, stage: Stage, start: Start) -> None:
    """Send every site the weights that the stage never changes, unless an earlier stage has."""
    run, key = exchange.run, stage.frozen_key
    if key and not run.checkpoints.has_result(key):
        frozen = start.frozen_part()
        exchange.ask_or_go_on("receive", run.config(), run.study.all_sites, {"weights": frozen})
        # Saved last, so that having it means that every site has it.
        run.checkpoints.save_result(key, frozen)


def _train_in_rounds(exchange: Exchange, stage: Stage, rounds: Rounds, history: History) -> Solution:
    """Have FLARE run the rounds, have the last model validated too, and return the round that is kept."""
    run = exchange.run
    model = {"weights": exchange.transport.run_rounds(rounds)}
    config, fewest = run.config(rounds.done, accepted=rounds.accepted), run.study.federation.min_sites
    inquiry = UpdateInquiry(run, stage, "validate", config, model, fewest, rounds.compressed(model))
    exchange.transport.gather(inquiry)
    history.add_validation(inquiry.answers)
    kept = kept_round(stage.fit, rounds.validation_losses)
    return Solution(run.checkpoints.load_round(stage.key, kept)["weights"], kept)


def _gather_moments(exchange: Exchange, stage: Stage, weights: Arrays) -> None:
    """Keep the moments of the tuned network's features, by which its file knows an unfamiliar photograph."""
    run = exchange.run
    inquiry = UpdateInquiry(
        run, stage, MOMENTS, run.config(), {"weights": weights}, run.study.federation.min_sites
    )
    exchange.transport.gather(inquiry)
    run.checkpoints.save_result(f"{stage.key}.{MOMENTS}", inquiry.combine()[MOMENTS])


def _leave_to_sites(exchange: Exchange, stage: Stage, start: Start, history: History) -> None:
    """Have each site train a model of its own. A task is one round, so progress and resuming work as ever."""
    run, progress = exchange.run, exchange.run.progress(stage)
    task = "personalize" if stage.kind == "personalize" else "train_alone"
    while sites := [
        each for each in run.record.remaining(trainers(run.study, stage)) if each not in progress.kept
    ]:
        started = time.monotonic()
        tensors = {} if history.rounds else {"weights": start.trained_part()}
        config = run.config(
            len(history.rounds) + 1, last_rounds={site: history.last_round(site) for site in sites}
        )
        if not (answers := exchange.ask_or_go_on(task, config, sites, tensors)):
            break
        history.add_round(answers, started)
        history.add_validation(answers)
        curves = {site: answer.documents["curves"] for site, answer in answers.items()}
        progress.kept |= {site: each.kept for site, each in curves.items() if each.kept}
        progress.unconverged += [site for site, each in curves.items() if not each.converged]
        run.save()


class _HeadSearch:
    """The `Sites` that a head's method asks. A solver calls for each round, so no workflow counts them."""

    def __init__(self, exchange: Exchange, stage: Stage, history: History) -> None:
        self._exchange, self._run, self._stage, self._history = exchange, exchange.run, stage, history
        self.count, self.sigma = len(trainers(self._run.study, stage)), self._run.release.sigma
        self.sizes, self.positive = head_sizes(self._run.study.task), positive_rows(self._run.study.task)
        self.may_calibrate = not self._run.progress(stage).uncalibrated
        self._number = 0

    def public_basis(self, name: str) -> Arrays | None:
        run, key = self._run, f"{self._stage.key}.{PUBLIC_BASIS}"
        holders = [site for site in run.study.sites if name in run.record.sites[site].public_sets]
        if not holders:
            return None
        run.progress(self._stage).public_site = holders[0]
        if not run.checkpoints.has_result(key):
            (answer,) = self._exchange.ask(PUBLIC_BASIS, run.config(), holders[:1]).values()
            run.checkpoints.save_result(key, answer.tensors[PUBLIC_BASIS])
        return run.checkpoints.load_result(key)

    def mean(self, task: str) -> tuple[Arrays, int]:
        inquiry = self._ask(task, self._run.config(), {})
        (mean,) = inquiry.combine().values()
        self._run.checkpoints.save_result(f"{self._stage.key}.{task}", mean)
        return mean, sum(inquiry.weights.values())

    def next_round(self, task: str, tensors: Tensors) -> tuple[float, Arrays]:
        # A resumed search starts over on the stored answers, and so reaches the state in which it stopped.
        run, history, key = self._run, self._history, self._stage.key
        self._number = number = self._number + 1
        if number > len(history.rounds):
            started = time.monotonic()
            inquiry = self._ask(task, run.config(number), tensors)
            run.checkpoints.save_round(key, number, inquiry.combine(), keep=range(number))
            history.add_round(inquiry.answers, started)
            history.add_validation(inquiry.answers)
            run.save()
        (kind,) = self._stage.method.sends[task]
        loss = mean_loss(history.rounds[number - 1].training.values()) or 0.0
        return loss, run.checkpoints.load_round(key, number)[kind]

    def _ask(self, task: str, config: TaskConfig, tensors: Tensors) -> UpdateInquiry:
        """Ask every site, and return the answers. Without one, the rounds would minimise another loss."""
        inquiry = UpdateInquiry(self._run, self._stage, task, config, tensors)
        self._exchange.transport.gather(inquiry)
        return inquiry
