"""Someone else's model, as an ONNX graph. It is untrusted, so it may reach nothing outside itself."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message
from scipy.special import expit, softmax

from ocufed.errors import OcufedError
from ocufed.methods.given import GraphInterface
from ocufed.methods.head import rows_by_finding
from ocufed.models.model_file import RECORD_KEY

MAX_BYTES = 2**30
_STANDARD_DOMAINS = {"": "", "ai.onnx": "", "ai.onnx.ml": "ai.onnx.ml"}
# Enough for probabilities that were computed in float16.
ROUNDING = 2e-3
_LARGEST_FIXED_BATCH = 256
_FREE_BATCH = "Export it with a batch of 1, or with a free batch."
_INPUT_TYPES: dict[str, type[np.number]] = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
SCALING_REMEDY = (
    "Most often its pixels are scaled wrongly. Ask its author how they were scaled in training, and give "
    "that as `mean`, `std` and `input_range` (1 or 255) in its description. Check `preprocessing` too."
)


class UnusableGraph(OcufedError):
    """A graph that Ocufed will not run, or of whose scores it will make no figure."""

    cause = "graph"
    """The key of the fixed words in which a site tells the server."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"The ONNX model {fault}")


def metadata_of(content: bytes) -> dict[str, str]:
    """Return the texts that an ONNX file carries beside its graph, by key. A damaged file has none."""
    try:
        return {each.key: each.value for each in onnx.ModelProto.FromString(content).metadata_props}
    except DecodeError:
        return {}


def read_graph(content: bytes) -> onnx.ModelProto:
    """Return the model in these bytes, unless it could read a file, run foreign code or never end."""
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        raise UnusableGraph("is damaged, or is no ONNX file. Copy it again.") from None
    model.DiscardUnknownFields()
    if model.functions:
        raise UnusableGraph("defines functions of its own. Inline them, with onnx.inliner.")
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise UnusableGraph(
                "keeps its weights as external data, in a file such as MODEL.onnx.data, and Ocufed reads one "
                "file only. Export it with `torch.onnx.export(..., external_data=False)`, or join the files "
                """with: python -c "import onnx; onnx.save(onnx.load('MODEL.onnx'), 'WHOLE.onnx')\""""
            )
        if isinstance(part, onnx.NodeProto):
            domain = _STANDARD_DOMAINS.get(part.domain)
            if domain is None or not onnx.defs.has(part.op_type, domain):
                name = f"{part.domain}.{part.op_type}".lstrip(".")
                raise UnusableGraph(f"has the custom operator {name!r:.80}. Export it with standard ones.")
            if part.op_type == "Loop":
                raise UnusableGraph("has a Loop, which might never end. Export it without.")
    return model


def _parts(message: Message) -> Iterator[Message]:
    """Yield every message inside, so that no subgraph, attribute or sparse tensor is overlooked."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if isinstance(value, Message) else value:
                yield from _parts(each)


class Graph:
    """A graph that is ready to run, one photograph at a time, so that none can sway another's score."""

    def __init__(
        self, content: bytes, interface: GraphInterface, sizes: Sequence[int], threads: int = 1
    ) -> None:
        if len(content) > MAX_BYTES:
            raise UnusableGraph(f"is larger than {MAX_BYTES:,} bytes.")
        self.model, self.interface, self._sizes = read_graph(content), interface, sizes
        self._session = _start_session(self.model, threads)
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        if len(inputs) != 1 or len(outputs) != 1:
            raise UnusableGraph("must have one input and one output. Export it so.")
        self._input_type = _input_type(inputs[0].type, interface)
        if outputs[0].type not in ("tensor(float)", "tensor(float16)", "tensor(double)"):
            raise UnusableGraph(
                f"gives a {outputs[0].type:.40}, which is no score. Export it with probabilities or logits."
            )
        self.input_name: str = inputs[0].name
        self._batch = _batch_size(inputs[0].shape, interface)

    @property
    def is_own_export(self) -> bool:
        """Whether `ocufed export` wrote the graph, and it is described as that command wrote it."""
        recorded = any(each.key == RECORD_KEY for each in self.model.metadata_props)
        return recorded and self.interface == GraphInterface(size=self.interface.size, output="probabilities")

    @property
    def is_given_bytes(self) -> bool:
        """Whether the description leaves the pixels about as far apart as 0 and 255, rather than 0 and 1."""
        return 1 / max(self.interface.std) >= 100

    def probabilities(self, image: np.ndarray) -> np.ndarray:
        """Return each class's probability for a (size, size, 3) RGB image of 0 to 255."""
        return self.as_probabilities(self.outputs(self.scale(image)))

    def scale(self, image: np.ndarray) -> np.ndarray:
        """Return a (size, size, 3) image of 0 to 255 in the scale and the layout that the graph takes."""
        pixels: np.ndarray = ((image / 255 - self.interface.mean) / self.interface.std).astype(np.float32)
        return pixels.transpose(2, 0, 1) if self.interface.layout == "channels_first" else pixels

    def outputs(self, pixels: np.ndarray) -> np.ndarray:
        """Return the graph's values for one scaled image. A fixed batch is filled with copies of it."""
        if self._input_type is np.uint8:
            pixels = pixels.round().clip(0, 255)
        batch = np.repeat(pixels[None].astype(self._input_type), self._batch, axis=0)
        try:
            (found,) = self._session.run(None, {self.input_name: batch})
        except Exception as error:
            raise UnusableGraph(
                f"fails on an input of shape {batch.shape}. Check `size` and `layout` in its description. If "
                f"they are right, its batch may be fixed inside. {_FREE_BATCH} ONNX Runtime says: "
                f"{error!s:.300}"
            ) from None
        values = np.asarray(found, dtype=float)
        if self._batch > 1 and values.shape[:1] != (self._batch,):
            raise UnusableGraph(f"gives no row for each image of its batch of {self._batch}. {_FREE_BATCH}")
        return values.reshape(self._batch, -1)[0]

    def check_count(self, outputs: np.ndarray) -> None:
        """Refuse outputs that are neither one for each class, nor one for the positive class of two."""
        classes = sum(self._sizes)
        if len(outputs) != classes and (len(outputs), classes) != (1, 2):
            raise UnusableGraph(
                f"gives {len(outputs)} values for {classes} classes. Check `task.labels` in its "
                "description. It must give a value for each class, or one for the positive class of two."
            )

    def as_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return each class's probability, reading the outputs as the description says."""
        self.check_count(outputs)
        if not np.isfinite(outputs).all():
            raise UnusableGraph("gives values that are not finite (NaN or infinity) for a photograph.")
        return np.concatenate([self._of_finding(outputs[rows]) for rows in rows_by_finding(self._sizes)])

    def _of_finding(self, outputs: np.ndarray) -> np.ndarray:
        """Return the probabilities of one finding's classes, from its outputs."""
        logits = self.interface.output == "logits"
        if len(outputs) == 1:
            score = expit(outputs[0]) if logits else outputs[0]
            values = np.array([1 - score, score])
        else:
            values = softmax(outputs) if logits else outputs
        if not (values.min() >= -ROUNDING and abs(values.sum() - 1) <= ROUNDING):
            raise UnusableGraph("gives no probabilities that add up to 1. Ask its author what it gives.")
        return values.clip(0, 1)


def _start_session(model: onnx.ModelProto, threads: int) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Or else the bytes could pass as ONNX here, and load as the runtime's own format there.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        raise UnusableGraph(f"cannot be loaded: {error!s:.300}") from None


def _input_type(name: str, interface: GraphInterface) -> type[np.number]:
    """Return NumPy's type for ONNX Runtime's `name`, and refuse one that cannot hold the scaled pixels."""
    if name not in _INPUT_TYPES:
        raise UnusableGraph(f"takes a {name:.40}. Export it with a float32 input.")
    if _INPUT_TYPES[name] is np.uint8 and (any(interface.mean) or not np.allclose(interface.std, 1 / 255)):
        raise UnusableGraph(
            "takes whole numbers from 0 to 255. Set `input_range: 255` in its description, and remove `mean` "
            "and `std`."
        )
    return _INPUT_TYPES[name]


def _batch_size(shape: Sequence[int | str | None], interface: GraphInterface) -> int:
    """Return the batch that an input of this shape needs, and refuse one that contradicts the description."""
    if not shape:
        return 1  # The graph does not say.
    if len(shape) != 4:
        raise UnusableGraph(
            f"takes an input of {len(shape)} dimensions. Export it with four: batch, colour, height, width."
        )
    batch, *rest = (each if isinstance(each, int) and each > 0 else None for each in shape)
    first = interface.layout == "channels_first"
    (colours, *sides), other_end = (rest, rest[-1]) if first else (rest[::-1], rest[0])
    if colours != 3 and other_end == 3:
        layout = "channels_last" if first else "channels_first"
        raise UnusableGraph(f"takes its colours at the other end. Set `layout: {layout}` in its description.")
    if colours not in (3, None):
        raise UnusableGraph(f"takes {colours} values a pixel. Only models of RGB photographs can be tested.")
    fixed = {side for side in sides if side}
    if len(fixed) > 1:
        raise UnusableGraph("takes images that are not square. Export it with a square input.")
    if fixed and (side := fixed.pop()) != interface.size:
        raise UnusableGraph(
            f"takes images of {side} by {side} pixels, and its description says {interface.size}. "
            f"Set `size: {side}` there."
        )
    if batch and (batch > _LARGEST_FIXED_BATCH or batch * 12 * interface.size**2 > MAX_BYTES):
        raise UnusableGraph(f"has its batch fixed at {batch}, which is too large. {_FREE_BATCH}")
    return batch or 1
