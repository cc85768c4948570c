"""Someone else's model, as an ONNX graph. It is untrusted, so it may reach nothing outside itself."""

from collections.abc import Iterator

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message
from scipy.special import expit, softmax

from ocufed.errors import OcufedError
from ocufed.strategies.given import GraphInterface

MAX_BYTES = 2**30
_STANDARD_DOMAINS = {"": "", "ai.onnx": "", "ai.onnx.ml": "ai.onnx.ml"}
_ROUNDING = 1e-3


class UnusableGraph(OcufedError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The ONNX model {cause}")


def read_graph(content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        raise UnusableGraph("is damaged, or is no ONNX file. Copy it again.") from None
    model.DiscardUnknownFields()
    if model.functions:
        raise UnusableGraph("defines functions of its own. Inline them, with onnx.inliner.")
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise UnusableGraph("reads external data. Save it as one file.")
        if isinstance(part, onnx.NodeProto):
            domain = _STANDARD_DOMAINS.get(part.domain)
            if domain is None or not onnx.defs.has(part.op_type, domain):
                name = f"{part.domain}.{part.op_type}".lstrip(".")
                raise UnusableGraph(f"has the custom operator {name!r:.80}. Export it with standard ones.")
            if part.op_type == "Loop":
                raise UnusableGraph("has a Loop, which might never end. Export it without.")
    return model


def _parts(message: Message) -> Iterator[Message]:
    """Every message inside, so that no subgraph, attribute or sparse tensor is overlooked."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if isinstance(value, Message) else value:
                yield from _parts(each)


class Graph:
    def __init__(self, content: bytes, interface: GraphInterface, classes: int, threads: int = 1) -> None:
        if len(content) > MAX_BYTES:
            raise UnusableGraph(f"is larger than {MAX_BYTES:,} bytes.")
        self._interface, self._classes = interface, classes
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        # Or else the bytes could pass as ONNX here, and load as the runtime's own format there.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        checked = read_graph(content).SerializeToString()
        try:
            self._session = onnxruntime.InferenceSession(checked, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower class.
            raise UnusableGraph(f"cannot be loaded: {error!s:.300}") from None
        if len(self._session.get_inputs()) != 1 or len(self._session.get_outputs()) != 1:
            raise UnusableGraph("must have one input and one output. Export it so.")

    def probabilities(self, image: np.ndarray) -> np.ndarray:
        """(size, size, 3) uint8 -> (classes,). Images go in alone, so that none can sway another's score."""
        interface = self._interface
        pixels = ((image / 255 - interface.mean) / interface.std).astype(np.float32)
        batch = (pixels.transpose(2, 0, 1) if interface.layout == "channels_first" else pixels)[None]
        try:
            (found,) = self._session.run(None, {self._session.get_inputs()[0].name: batch.copy()})
            values = np.asarray(found, dtype=float).reshape(-1)
        except Exception as error:
            raise UnusableGraph(
                f"fails on float32 of shape {batch.shape}. Check its description. {error!s:.300}"
            ) from None
        if len(values) == 1 and self._classes == 2:
            score = expit(values[0]) if interface.output == "logits" else values[0]
            values = np.array([1 - score, score])
        elif len(values) != self._classes:
            raise UnusableGraph(f"gives {len(values)} values for {self._classes} classes. Check its labels.")
        elif interface.output == "logits":
            values = softmax(values)
        if not (values.min() >= -_ROUNDING and abs(values.sum() - 1) <= _ROUNDING):
            raise UnusableGraph("gives no probabilities that add up to 1. Check `output` in its description.")
        return values.clip(0, 1)
