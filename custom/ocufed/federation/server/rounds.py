"""Entering the sites' curves in the run's record, and in FLARE's experiment tracking."""

from collections.abc import Collection

from nvflare.apis.analytix import ANALYTIC_EVENT_TYPE, AnalyticsDataType
from nvflare.apis.utils.analytix_utils import create_analytic_dxo, send_analytic_dxo

from ocufed.federation.messages import Message
from ocufed.federation.server.exchange import Exchange
from ocufed.study.plan import Phase
from ocufed.study.records import RoundRecord


def record_round(
    workflow: Exchange,
    phase: Phase,
    answers: dict[str, Message],
    seconds: float,
    mu: float = 0.0,
    absent: Collection[str] = (),
) -> None:
    rounds = workflow.ledger.progress(phase).rounds
    training = {site: answer.documents["curves"].training for site, answer in answers.items()}
    rounds.append(
        RoundRecord(number=len(rounds) + 1, training=training, mu=mu, absent=sorted(absent), seconds=seconds)
    )
    for site, curve in training.items():
        _track(workflow, phase, f"{site}/training loss", curve.loss)


def record_validation(workflow: Exchange, phase: Phase, answers: dict[str, Message]) -> None:
    """Of the newest round on record."""
    curves = {site: answer.documents["curves"].validation for site, answer in answers.items()}
    validation = {site: curve for site, curve in curves.items() if curve}
    workflow.ledger.progress(phase).rounds[-1].validation = validation
    for site, curve in validation.items():
        _track(workflow, phase, f"{site}/validation loss", curve.loss)
        if curve.correct is not None:
            _track(workflow, phase, f"{site}/validation accuracy", curve.correct / curve.images)


def _track(workflow: Exchange, phase: Phase, name: str, value: float) -> None:
    """The server tracks what came through the sites' gates, so the sites need no second way out."""
    ledger = workflow.ledger
    tag = f"{ledger.plan.arm_of(phase)}, {phase.title}/{name}"
    dxo = create_analytic_dxo(
        tag, value, AnalyticsDataType.SCALAR, global_step=len(ledger.progress(phase).rounds)
    )
    send_analytic_dxo(workflow, dxo, workflow.fl_ctx, ANALYTIC_EVENT_TYPE)
