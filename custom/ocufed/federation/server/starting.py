"""The weights that a phase starts from, and the frozen part that every site gets once."""

from ocufed.federation.messages import WEIGHTS
from ocufed.federation.server.exchange import Exchange
from ocufed.federation.server.ledger import Ledger
from ocufed.federation.shapes import frozen_names, shapes_of
from ocufed.models.model_file import load_model
from ocufed.study.classes import classes_of
from ocufed.study.plan import Phase
from ocufed.training.averaging import Arrays
from ocufed.training.convex import WEIGHT, blank_head
from ocufed.training.start import continued, fresh_weights, with_encoder


def share_frozen_part(workflow: Exchange, phase: Phase) -> None:
    ledger = workflow.ledger
    if phase.frozen_key and not ledger.checkpoints.has_result(phase.frozen_key):
        names = frozen_names(ledger.study, phase)
        frozen = {name: array for name, array in _whole(ledger, phase).items() if name in names}
        workflow.ask("receive", ledger.order(), ledger.study.all_sites, {WEIGHTS: frozen})
        # Saved last, so that having it means that every site has it.
        ledger.checkpoints.save_result(phase.frozen_key, frozen)


def first_weights(ledger: Ledger, phase: Phase) -> Arrays:
    """Without the frozen part. Where the phase before stayed at the sites, each site completes them."""
    if phase.kind == "personalize" and phase.start:
        return ledger.checkpoints.load_result(phase.start.key)
    if phase.is_convex:
        return blank_head(*shapes_of(ledger.study, phase).whole[WEIGHT][0])
    frozen = frozen_names(ledger.study, phase)
    return {name: array for name, array in _whole(ledger, phase).items() if name not in frozen}


def _whole(ledger: Ledger, phase: Phase) -> Arrays:
    study = ledger.study
    if phase.start:
        fresh = fresh_weights(study, phase, pretrained=False)
        if phase.start.at_sites:
            return fresh
        return continued(phase, fresh, ledger.checkpoints.load_result(phase.start.key))
    if not ledger.init:
        return fresh_weights(study, phase, pretrained=True)
    members, info = load_model(ledger.init)
    given = {name: tensor.numpy() for name, tensor in members[phase.member % len(members)].items()}
    same_head = (info.classes, info.model.layers) == (classes_of(study.task).names, phase.model.layers)
    if phase.method == "classify" and same_head:
        return given
    return with_encoder(fresh_weights(study, phase, pretrained=False), given)
