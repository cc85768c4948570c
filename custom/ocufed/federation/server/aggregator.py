"""The weighted mean of a round's updates, in the form that FLARE's workflows take."""

from nvflare.apis.dxo import DXO, DataKind
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.aggregator import Aggregator
from nvflare.app_common.app_constant import AlgorithmConstants, AppConstants

from ocufed.federation.messages import Message
from ocufed.training.averaging import Arrays, weighted_sum


def sizes_of(answers: dict[str, Message]) -> dict[str, int]:
    return {site: answer.documents["curves"].training.images for site, answer in answers.items()}


def mean_of(answers: dict[str, Message], kind: str, sizes: dict[str, int] | None = None) -> Arrays:
    """Weighed by the training images of the sites that answered, or else by `sizes`."""
    updates = {site: answer.tensors[kind] for site, answer in answers.items()}
    return weighted_sum(updates, sizes or sizes_of(answers))


class CheckedAggregator(Aggregator):
    """Hands FLARE's workflow a round that was checked and averaged whole.

    FLARE's own aggregator weighs by steps, sums in the order of arrival, and makes floats of all buffers.
    """

    def __init__(self) -> None:
        super().__init__()
        self.weights: Arrays = {}
        self.variate_change: Arrays = {}

    def accept(self, shareable: Shareable, fl_ctx: FLContext) -> bool:
        """Refuses: an update counts only once `Exchange` has checked it."""
        return False

    def aggregate(self, fl_ctx: FLContext) -> Shareable:
        mean = DXO(DataKind.WEIGHTS, self.weights)
        if not self.variate_change:
            return mean.to_shareable()
        change = DXO(DataKind.WEIGHT_DIFF, self.variate_change)
        parts = {AppConstants.MODEL_WEIGHTS: mean, AlgorithmConstants.SCAFFOLD_CTRL_DIFF: change}
        return DXO(DataKind.COLLECTION, parts).to_shareable()

    def reset(self, fl_ctx: FLContext) -> None:
        self.weights, self.variate_change = {}, {}
