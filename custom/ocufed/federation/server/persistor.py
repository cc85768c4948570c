"""The persistor from which `ScatterAndGather` loads the global model, and to which it saves each round's."""

from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.learnable_persistor import LearnablePersistor
from nvflare.app_common.abstract.model import ModelLearnable, ModelLearnableKey, make_model_learnable

from ocufed.federation.server.ledger import ledger_of, rounds_of


class PhasePersistor(LearnablePersistor):
    """Loads and saves the model of the stage in progress, with the method's state that belongs to it.

    FLARE's own persistors hold one model for a whole job, write a pickle, and cannot resume.
    """

    def load(self, fl_ctx: FLContext) -> ModelLearnable:
        return make_model_learnable(rounds_of(fl_ctx).load(), {})

    def save(self, learnable: ModelLearnable, fl_ctx: FLContext) -> None:
        run = ledger_of(fl_ctx).run
        assert run
        # `ScatterAndGather` would report a full disk in words of its own, without the remedy.
        with run.recording_failure():
            rounds_of(fl_ctx).save(learnable[ModelLearnableKey.WEIGHTS])
