"""Tasks and answers as FLARE's `Shareable`."""

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.shareable import Shareable
from nvflare.app_common.app_constant import AlgorithmConstants, AppConstants
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ocufed.messages import DOCUMENTS, Message, TaskConfig
from ocufed.updates.weighting import Arrays, Tensors

_CONFIG_HEADER = "ocufed"
_LARGEST_INLINE = 2**18
_OUR_NAMES = {AppConstants.MODEL_WEIGHTS: "weights", AlgorithmConstants.SCAFFOLD_CTRL_GLOBAL: "variate"}


def _pack_tensors(tensors: Tensors) -> dict[str, DXO]:
    """FLARE has arrays fetched by further requests. Small ones go in the message itself, as safetensors."""
    if sum(array.nbytes for arrays in tensors.values() for array in arrays.values()) > _LARGEST_INLINE:
        return {kind: DXO(DataKind.WEIGHTS, arrays) for kind, arrays in tensors.items()}
    return {
        kind: DXO(DataKind.APP_DEFINED, save({name: np.asarray(a, order="C") for name, a in arrays.items()}))
        for kind, arrays in tensors.items()
    }


def _read_arrays(data: bytes | Arrays) -> Arrays:
    if isinstance(data, dict):
        return {name: np.asarray(array) for name, array in data.items()}
    try:
        return dict(sorted(load(data).items()))
    except (SafetensorError, KeyError):
        raise ValueError("tensors that cannot be read") from None


def pack_answer(message: Message) -> Shareable:
    parts = {
        kind: DXO(DataKind.APP_DEFINED, part.model_dump_json()) for kind, part in message.documents.items()
    }
    return DXO(DataKind.COLLECTION, parts | _pack_tensors(message.tensors)).to_shareable()


def read_answer(shareable: Shareable) -> Message:
    """Raises ValueError for anything that is neither a listed document nor tensors."""
    message = Message()
    for kind, part in from_shareable(shareable).data.items():
        data = part.data if isinstance(part, DXO) else None
        if kind in DOCUMENTS and isinstance(data, str):
            message.documents[kind] = DOCUMENTS[kind].model_validate_json(data)
        elif kind not in DOCUMENTS and isinstance(data, dict | bytes):
            message.tensors[kind] = _read_arrays(data)
        else:
            raise ValueError("a part of an unlisted kind")
    if "task_id" not in message.documents:
        raise ValueError("no task id")
    return message


def pack_task(config: TaskConfig, tensors: Tensors) -> Shareable:
    task = DXO(DataKind.COLLECTION, _pack_tensors(tensors)).to_shareable()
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
    return {_OUR_NAMES.get(kind, kind): _read_arrays(part.data) for kind, part in parts.items()}
