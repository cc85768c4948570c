"""Tasks and answers as FLARE's `Shareable`."""

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.shareable import Shareable, make_copy
from nvflare.app_common.app_constant import AlgorithmConstants, AppConstants
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ocufed.messages import DOCUMENTS, Message, TaskConfig
from ocufed.updates.weighting import Arrays, Tensors

VARIATE = "variate"
_CONFIG_HEADER = "ocufed"
_LARGEST_INLINE = 2**18
_OUR_NAMES = {AppConstants.MODEL_WEIGHTS: "weights", AlgorithmConstants.SCAFFOLD_CTRL_GLOBAL: VARIATE}


def _pack_tensors(tensors: Tensors) -> dict[str, DXO]:
    """Return a DXO for each kind. FLARE fetches arrays by further requests, so small ones go as bytes."""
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
    """Return the message in an answer. Raise ValueError for a part that is no listed document or tensors."""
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


def pack_task(config: TaskConfig, tensors: Tensors, headers_of: Shareable | None = None) -> Shareable:
    """Return a task's data. It keeps the headers and cookies that FLARE's workflow put in `headers_of`."""
    task = make_copy(headers_of) if headers_of else Shareable()
    DXO(DataKind.COLLECTION, _pack_tensors(tensors)).update_shareable(task)
    task.set_header(_CONFIG_HEADER, config.model_dump_json())
    return task


def read_config(task: Shareable) -> TaskConfig:
    return TaskConfig.model_validate_json(task.get_header(_CONFIG_HEADER))


def read_tensors(task: Shareable) -> Tensors:
    """Return a task's tensors by kind. `ScatterAndGather` gives the weights bare, and not in a collection."""
    dxo = from_shareable(task)
    parts = dxo.data if dxo.data_kind == DataKind.COLLECTION else {"weights": dxo}
    return {_OUR_NAMES.get(kind, kind): _read_arrays(part.data) for kind, part in parts.items()}
