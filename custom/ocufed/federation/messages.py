"""What the server and the sites say to each other, and its form inside FLARE's `Shareable`."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.shareable import Shareable
from nvflare.app_common.app_constant import AlgorithmConstants, AppConstants
from pydantic import BaseModel, StringConstraints

from ocufed.evaluation.messages import Reply, Request
from ocufed.federation.failures import Failure
from ocufed.study.records import Record, SiteDescription, Traffic, Training, Validation
from ocufed.study.schema import Name
from ocufed.training.averaging import Arrays

_ORDER_HEADER = "ocufed"
WEIGHTS = AppConstants.MODEL_WEIGHTS
SERVER_VARIATE = AlgorithmConstants.SCAFFOLD_CTRL_GLOBAL
SIMULATION = "simulation"
RunId = Annotated[str, StringConstraints(pattern=rf"^({SIMULATION}|[0-9a-f-]{{36}})$")]


class Receipt(Record):
    """Names the task that a message belongs to."""

    run: RunId
    step: int
    """A position in the study's plan."""
    round: int


class Order(Receipt):
    """A task's instructions. Tensors travel beside it."""

    mu: float = 0.0
    accepted: dict[str, int] = {}
    """The last round that the server took from each site. A site goes on from its state of that round."""
    member: int = 0
    holder: Name | None = None
    """The site whose released model is to be scored."""
    requests: dict[str, Request] = {}
    thresholds: dict[str, dict[int, float | None]] = {}
    """By site, then by the step of each model."""

    def receipt(self) -> Receipt:
        return Receipt(run=self.run, step=self.step, round=self.round)


class Curves(Record):
    training: Training | None = None
    validation: Validation | None = None
    kept: int | None = None
    """Set when a site has finished a model of its own: the round that it kept."""


class GateLog(Record):
    totals: list[Traffic]


# All that may leave a site.
DOCUMENTS: dict[str, type[BaseModel]] = {
    "receipt": Receipt,
    "description": SiteDescription,
    "curves": Curves,
    "statistics": Reply,
    "gate_log": GateLog,
    "error": Failure,
}
TENSORS = ("weights", "variates", "moments", "gradient", "local_model")


@dataclass
class Message:
    """A site's answer, by kind of content."""

    documents: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Arrays] = field(default_factory=dict)

    def to_shareable(self) -> Shareable:
        parts = {
            kind: DXO(DataKind.APP_DEFINED, part.model_dump_json()) for kind, part in self.documents.items()
        }
        parts |= {kind: DXO(DataKind.WEIGHTS, arrays) for kind, arrays in self.tensors.items()}
        return DXO(DataKind.COLLECTION, parts).to_shareable()

    @classmethod
    def from_shareable(cls, shareable: Shareable) -> "Message":
        """Raises ValueError for anything that is not of a listed kind and form."""
        message = cls()
        for kind, part in from_shareable(shareable).data.items():
            data = part.data if isinstance(part, DXO) else None
            if kind in DOCUMENTS and isinstance(data, str):
                message.documents[kind] = DOCUMENTS[kind].model_validate_json(data)
            elif kind in TENSORS and isinstance(data, dict):
                message.tensors[kind] = {name: np.asarray(array) for name, array in data.items()}
            else:
                raise ValueError("a part of an unlisted kind")
        if "receipt" not in message.documents:
            raise ValueError("no receipt")
        return message


def pack_task(tensors: dict[str, Arrays]) -> Shareable:
    parts = {name: DXO(DataKind.WEIGHTS, arrays) for name, arrays in tensors.items()}
    return DXO(DataKind.COLLECTION, parts).to_shareable()


def attach_order(task: Shareable, order: Order) -> None:
    task.set_header(_ORDER_HEADER, order.model_dump_json())


def read_order(task: Shareable) -> Order:
    return Order.model_validate_json(task.get_header(_ORDER_HEADER))


def read_tensors(task: Shareable) -> dict[str, Arrays]:
    """By group. `ScatterAndGather` sends the weights bare, and SCAFFOLD's in a collection."""
    dxo = from_shareable(task)
    parts = dxo.data if dxo.data_kind == DataKind.COLLECTION else {WEIGHTS: dxo}
    return {group: {name: np.asarray(a) for name, a in part.data.items()} for group, part in parts.items()}
