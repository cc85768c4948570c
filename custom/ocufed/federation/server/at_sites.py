"""The steps that aggregate nothing: models that stay at the sites, and scoring."""

import time

from ocufed.federation.messages import WEIGHTS
from ocufed.federation.server.exchange import Exchange
from ocufed.federation.server.rounds import record_round, record_validation
from ocufed.federation.server.starting import first_weights
from ocufed.study.plan import Outcome, Phase, trainers


def fit_at_sites(workflow: Exchange, phase: Phase) -> None:
    """Round by round, for the progress, the timeout and the resume that federated phases have."""
    ledger = workflow.ledger
    progress = ledger.progress(phase)
    task = "personalize" if phase.kind == "personalize" else "train_alone"
    while sites := [site for site in trainers(ledger.study, phase) if site not in progress.kept]:
        started = time.monotonic()
        tensors = {} if progress.rounds else {WEIGHTS: first_weights(ledger, phase)}
        answers = workflow.ask(task, ledger.order(len(progress.rounds) + 1), sites, tensors)
        record_round(workflow, phase, answers, time.monotonic() - started)
        record_validation(workflow, phase, answers)
        kept = {site: answer.documents["curves"].kept for site, answer in answers.items()}
        progress.kept |= {site: number for site, number in kept.items() if number}
        ledger.save()
    progress.finished = True


def score_outcome(workflow: Exchange, outcome: Outcome) -> None:
    ledger, study = workflow.ledger, workflow.ledger.study
    keys = [phase.key for phase in outcome.members]
    if outcome.kind == "global":
        workflow.ask(
            "score", ledger.order(), study.all_sites, {k: ledger.checkpoints.load_result(k) for k in keys}
        )
        return

    workflow.ask("score", ledger.order(), study.sites)
    for holder in (site for site in study.sites if ledger.record.sites[site].releases_models):
        members = {}
        for member, key in enumerate(keys):
            answer = workflow.ask("release", ledger.order(member=member), [holder])[holder]
            members[key] = answer.tensors["local_model"]
            ledger.checkpoints.save_result(f"{key}.{holder}", members[key])
        others = [site for site in study.all_sites if site != holder]
        if outcome.kind == "local" and others:
            workflow.ask("score", ledger.order(holder=holder), others, members)
