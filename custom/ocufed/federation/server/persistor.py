"""A federated phase's global model: where it starts, and its checkpoint after each round."""

import numpy as np
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.learnable_persistor import LearnablePersistor
from nvflare.app_common.abstract.model import ModelLearnable, ModelLearnableKey, make_model_learnable

from ocufed.federation.server.ledger import Ledger
from ocufed.federation.server.starting import first_weights
from ocufed.study.plan import Phase
from ocufed.study.records import PhaseRecord
from ocufed.training.averaging import Arrays
from ocufed.training.selection import Losses, kept_round


def validation_losses(progress: PhaseRecord) -> list[Losses]:
    return [each.validation for each in progress.rounds]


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
