"""The aggregator to which `ScatterAndGather` hands each site's update."""

import numpy as np
from nvflare.apis.dxo import DXO, DataKind
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.aggregator import Aggregator
from nvflare.app_common.app_constant import AlgorithmConstants, AppConstants

from ocufed.federation.server.ledger import rounds_of
from ocufed.federation.server.workflow import SENDER, read_result
from ocufed.federation.shareables import VARIATE


class CheckedAggregator(Aggregator):
    """Checks each update, combines them, and gives the method's next model.

    FLARE's own aggregator takes a NaN, weighs by steps, sums in the order of arrival, makes floats of all
    buffers, and can neither add masked updates nor unpack compressed ones.
    """

    def accept(self, shareable: Shareable, fl_ctx: FLContext) -> bool:
        """Take a sound update. Any other raises: on False, FLARE would end the round without that site."""
        site = fl_ctx.get_prop(SENDER)
        rounds_of(fl_ctx).accept(site, read_result(site, shareable))
        return True

    def aggregate(self, fl_ctx: FLContext) -> Shareable:
        """Return the next model, and for the SCAFFOLD form also the change of the global variate."""
        rounds = rounds_of(fl_ctx)
        before = rounds.broadcast.get(VARIATE)
        model = DXO(DataKind.WEIGHTS, rounds.aggregate())
        if before is None:
            return model.to_shareable()
        # In float64, so that FLARE's sum has the very bits of the variate that the checkpoint holds.
        after = rounds.broadcast[VARIATE]
        change = {name: np.subtract(after[name], before[name], dtype=np.float64) for name in before}
        parts = {
            AppConstants.MODEL_WEIGHTS: model,
            AlgorithmConstants.SCAFFOLD_CTRL_DIFF: DXO(DataKind.WEIGHT_DIFF, change),
        }
        return DXO(DataKind.COLLECTION, parts).to_shareable()
