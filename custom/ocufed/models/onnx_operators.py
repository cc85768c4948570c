"""What the first and the last operators of an ONNX graph show about its input and its output."""

import numpy as np
import onnx
from onnx import numpy_helper

# These move or select values, and change none.
_REARRANGING = {
    "Cast",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Resize",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
_BYTE_DIVISORS = np.array([127.5, 128, 255, 256])
# The mean colours of ImageNet, and mid-grey, lie between these.
_BYTE_MEANS = (100, 130)


class Operators:
    """The operators of a model that `read_graph` has accepted."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = model.graph
        self._producers = {name: node for node in model.graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in model.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._constants[node.output[0]] = node.attribute[0].t

    def starts_by_scaling_bytes(self, image: str) -> bool:
        """Return whether the first arithmetic on the input `image` is the kind done to pixels of 0 to 255."""
        for node in self._graph.node:
            if node.op_type not in ("Div", "Mul", "Sub", "Add"):
                continue
            others = [name for name in node.input if self._origin(name) != image]
            values = self._constant(others[0]) if len(others) == 1 else None
            if values is None or not 0 < values.size <= 3 or not values.all():
                continue
            if node.op_type in ("Div", "Mul"):
                divisors = values if node.op_type == "Div" else 1 / values
                if np.isclose(divisors[:, None], _BYTE_DIVISORS, rtol=1e-3).any(axis=1).all():
                    return True
            elif _BYTE_MEANS[0] <= np.abs(values).min() and np.abs(values).max() <= _BYTE_MEANS[1]:
                return True
        return False

    def ends_in_linear_layer(self) -> bool:
        """Return whether the output comes from learnt weights, with nothing after them that bounds it."""
        node = self._producer(self._graph.output[0].name)
        if node and node.op_type == "Add":
            unbiased = [name for name in node.input if self._constant(name) is None]
            node = self._producer(unbiased[0]) if len(unbiased) == 1 else None
        if not (node and node.op_type in ("Gemm", "MatMul", "Conv")):
            return False
        weights = self._constant(node.input[1])
        # Weights of one sign may only add probabilities up.
        return weights is not None and bool((weights < 0).any() and (weights > 0).any())

    def ends_in_logarithm(self) -> bool:
        """Return whether the last arithmetic before the output is a logarithm."""
        node = self._producer(self._graph.output[0].name)
        return bool(node and node.op_type in ("Log", "LogSoftmax"))

    def _origin(self, name: str) -> str:
        """Return the name of the value that `name` only rearranges."""
        # ONNX Runtime has loaded the graph, so it has no cycle.
        while (node := self._producers.get(name)) and node.op_type in _REARRANGING:
            name = node.input[0]
        return name

    def _producer(self, name: str) -> onnx.NodeProto | None:
        return self._producers.get(self._origin(name))

    def _constant(self, name: str) -> np.ndarray | None:
        tensor = self._constants.get(self._origin(name))
        return None if tensor is None else numpy_helper.to_array(tensor).astype(float).ravel()
