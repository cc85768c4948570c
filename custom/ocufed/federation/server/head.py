"""A convex phase: each round, the sites' gradients at the head that L-BFGS wants to try."""

import time
from itertools import count

from ocufed.federation.messages import WEIGHTS
from ocufed.federation.server.aggregator import mean_of, sizes_of
from ocufed.federation.server.exchange import Exchange
from ocufed.federation.server.rounds import record_round, record_validation
from ocufed.federation.server.starting import first_weights
from ocufed.study.plan import Phase, trainers
from ocufed.study.records import GLOBAL
from ocufed.study.schema import TrainSettings
from ocufed.training.averaging import Arrays
from ocufed.training.convex import solve_head
from ocufed.training.selection import mean_loss


def solve_together(workflow: Exchange, phase: Phase) -> None:
    """Every site is needed in every round: without one, the rounds would descend another loss.

    A resumed search starts over on the stored gradients, and so reaches the state in which it stopped.
    """
    assert isinstance(phase.fit, TrainSettings)
    ledger, progress = workflow.ledger, workflow.ledger.progress(phase)
    sites, numbers = trainers(ledger.study, phase), count(1)

    def slope(head: Arrays) -> tuple[float, Arrays]:
        number, started = next(numbers), time.monotonic()
        if number > len(progress.rounds):
            answers = workflow.ask("gradient", ledger.order(number), sites, {WEIGHTS: head})
            gradient = {"gradient": mean_of(answers, "gradient")}
            ledger.checkpoints.save_round(phase.key, number, gradient, keep=range(number))
            record_round(workflow, phase, answers, time.monotonic() - started)
            record_validation(workflow, phase, answers)
            ledger.save()
        loss = mean_loss(progress.rounds[number - 1].training.values())
        assert loss is not None
        return loss, ledger.checkpoints.load_round(phase.key, number)["gradient"]

    answers = workflow.ask("moments", ledger.order(), sites)
    images, origin = sum(sizes_of(answers).values()), first_weights(ledger, phase)
    head, kept = solve_head(
        slope, origin, mean_of(answers, "moments"), phase.fit.penalty, images, phase.fit.rounds
    )
    ledger.checkpoints.save_result(phase.key, head)
    progress.kept, progress.finished = {GLOBAL: kept}, True
