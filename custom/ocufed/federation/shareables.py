"""Tasks and answers as FLARE's `Shareable`."""

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.shareable import Shareable
from nvflare.app_common.app_constant import AlgorithmConstants, AppConstants

from ocufed.messages import DOCUMENTS, Message, TaskConfig
from ocufed.updates.weighting import Arrays, Tensors

_CONFIG_HEADER = "ocufed"
_OUR_NAMES = {AppConstants.MODEL_WEIGHTS: "weights", AlgorithmConstants.SCAFFOLD_CTRL_GLOBAL: "variate"}


def pack_answer(message: Message) -> Shareable:
    parts = {
        kind: DXO(DataKind.APP_DEFINED, part.model_dump_json()) for kind, part in message.documents.items()
    }
    parts |= {kind: DXO(DataKind.WEIGHTS, arrays) for kind, arrays in message.tensors.items()}
    return DXO(DataKind.COLLECTION, parts).to_shareable()


def read_answer(shareable: Shareable) -> Message:
    """Raises ValueError for anything that is neither a listed document nor tensors."""
    message = Message()
    for kind, part in from_shareable(shareable).data.items():
        data = part.data if isinstance(part, DXO) else None
        if kind in DOCUMENTS and isinstance(data, str):
            message.documents[kind] = DOCUMENTS[kind].model_validate_json(data)
        elif kind not in DOCUMENTS and isinstance(data, dict):
            message.tensors[kind] = {name: np.asarray(array) for name, array in data.items()}
        else:
            raise ValueError("a part of an unlisted kind")
    if "task_id" not in message.documents:
        raise ValueError("no task id")
    return message


def pack_task(config: TaskConfig, tensors: Tensors) -> Shareable:
    parts = {name: DXO(DataKind.WEIGHTS, arrays) for name, arrays in tensors.items()}
    task = DXO(DataKind.COLLECTION, parts).to_shareable()
    task.set_header(_CONFIG_HEADER, config.model_dump_json())
    return task


def read_config(task: Shareable) -> TaskConfig:
    return TaskConfig.model_validate_json(task.get_header(_CONFIG_HEADER))


def next_model(weights: Arrays, with_variate: bool) -> Shareable:
    """As FLARE's workflows take it from an aggregator."""
    model = DXO(DataKind.WEIGHTS, weights)
    if not with_variate:
        return model.to_shareable()
    # The strategy has moved the variate already.
    unmoved = DXO(DataKind.WEIGHT_DIFF, {})
    parts = {AppConstants.MODEL_WEIGHTS: model, AlgorithmConstants.SCAFFOLD_CTRL_DIFF: unmoved}
    return DXO(DataKind.COLLECTION, parts).to_shareable()


def read_tensors(task: Shareable) -> Tensors:
    """`ScatterAndGather` gives the weights bare, and its SCAFFOLD form in a collection."""
    dxo = from_shareable(task)
    parts = dxo.data if dxo.data_kind == DataKind.COLLECTION else {"weights": dxo}
    return {
        _OUR_NAMES.get(kind, kind): {name: np.asarray(array) for name, array in part.data.items()}
        for kind, part in parts.items()
    }
