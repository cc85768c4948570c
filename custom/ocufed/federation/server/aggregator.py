"""The weighted mean of a round's updates, in the form that FLARE's workflows take."""

from nvflare.apis.dxo import DXO, DataKind
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.aggregator import Aggregator
from nvflare.app_common.app_constant import AlgorithmConstants, AppConstants

from ocufed.federation.messages import Message
from ocufed.training.averaging import weighted_sum


class SizeWeightedAggregator(Aggregator):
    """Weighs by training images. FLARE's own weighs by steps, in the order of arrival, and makes floats of all."""

    def __init__(self) -> None:
        super().__init__()
        self._answers: dict[str, Message] = {}
        self._enrolled: dict[str, int] = {}

    def take(self, answers: dict[str, Message], enrolled: dict[str, int]) -> None:
        """A whole round's checked answers, and the training size of every site, present or not."""
        self._answers, self._enrolled = answers, enrolled

    def accept(self, shareable: Shareable, fl_ctx: FLContext) -> bool:
        """Refuses: an update counts only once `Exchange` has checked it, through `take`."""
        return False

    def aggregate(self, fl_ctx: FLContext) -> Shareable:
        answers = self._answers
        sizes = {site: answer.documents["curves"].training.images for site, answer in answers.items()}
        mean = DXO(
            DataKind.WEIGHTS, weighted_sum({site: answers[site].tensors["weights"] for site in sizes}, sizes)
        )
        changes = {
            site: answer.tensors["variates"]
            for site, answer in answers.items()
            if "variates" in answer.tensors
        }
        if not changes:
            return mean.to_shareable()
        change = DXO(DataKind.WEIGHT_DIFF, weighted_sum(changes, self._enrolled))
        parts = {AppConstants.MODEL_WEIGHTS: mean, AlgorithmConstants.SCAFFOLD_CTRL_DIFF: change}
        return DXO(DataKind.COLLECTION, parts).to_shareable()

    def reset(self, fl_ctx: FLContext) -> None:
        self._answers = {}
