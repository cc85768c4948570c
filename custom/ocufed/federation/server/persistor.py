"""A federated phase's global model: where it starts, and its checkpoint after each round."""

import numpy as np
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.learnable_persistor import LearnablePersistor
from nvflare.app_common.abstract.model import ModelLearnable, ModelLearnableKey, make_model_learnable

from ocufed.federation.server.ledger import Ledger
from ocufed.models.model_file import load_model
from ocufed.study.classes import classes_of
from ocufed.study.plan import Phase
from ocufed.study.records import PhaseRecord
from ocufed.training.averaging import Arrays
from ocufed.training.selection import kept_round, mean_loss
from ocufed.training.start import continued, fresh_weights, with_encoder


def validation_losses(progress: PhaseRecord) -> list[float | None]:
    return [mean_loss(each.validation.values()) for each in progress.rounds]


def first_weights(ledger: Ledger, phase: Phase) -> Arrays:
    """Where the phase before stayed at the sites, these are fresh weights, which each site completes."""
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
    if phase.method == "classify" and info.classes == classes_of(study.task).names:
        return given
    return with_encoder(fresh_weights(study, phase, pretrained=False), given)


class PhasePersistor(LearnablePersistor):
    def __init__(self) -> None:
        super().__init__()
        self.variate: Arrays = {}
        """SCAFFOLD's server variate, saved with the weights that it belongs to."""

    def begin(self, ledger: Ledger, phase: Phase) -> None:
        self._ledger, self._phase, self.variate = ledger, phase, {}

    def load(self, fl_ctx: FLContext) -> ModelLearnable:
        ledger, phase = self._ledger, self._phase
        if done := len(ledger.progress(phase).rounds):
            saved = ledger.checkpoints.load_round(phase.key, done)
        else:
            saved = {"weights": first_weights(ledger, phase)}
        self.variate = {name: np.array(array) for name, array in saved.get("variate", {}).items()}
        return make_model_learnable(saved["weights"], {})

    def save(self, learnable: ModelLearnable, fl_ctx: FLContext) -> None:
        """The weights first, then the record that counts the round as finished."""
        ledger, phase = self._ledger, self._phase
        losses = validation_losses(ledger.progress(phase))
        groups = {"weights": learnable[ModelLearnableKey.WEIGHTS], "variate": self.variate}
        with ledger.recording_failure():
            keep = [len(losses) - 1, kept_round(phase.fit, losses[:-1])]
            ledger.checkpoints.save_round(phase.key, len(losses), groups, keep)
            ledger.save()
