"""Running someone else's ONNX graph on made-up pictures, to see what kind of values it takes and gives."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

from ocufed.models.onnx_graph import ROUNDING, SCALING_REMEDY, Graph, UnusableGraph
from ocufed.models.onnx_operators import Operators

# Inputs this many times too large drive most logits out of 0 to 1, and no probability.
_EXAGGERATIONS = (30, -30)
_PROBE_COLOURS = ((190, 85, 35), (20, 20, 20), (235, 235, 235), (60, 110, 190))


class WrongDescription(UnusableGraph):
    """The graph takes or gives other values than its description says."""

    cause = "description"


def check_description(graph: Graph, photograph_outputs: Sequence[np.ndarray] = ()) -> None:
    """Raise `UnusableGraph` if the graph is not what its description says.

    `photograph_outputs` are its outputs for real photographs, which count beside those for made-up pictures.
    """
    _check_input_range(graph)
    _check_outputs(graph, photograph_outputs)


def probe_outputs(graph: Graph) -> list[np.ndarray]:
    """Return the graph's finite outputs for a few made-up pictures of very different colours."""
    return _finite(graph.outputs(graph.scale(picture)) for picture in _probes(graph.interface.size))


def _check_input_range(graph: Graph) -> None:
    if not graph.is_given_bytes and Operators(graph.model).starts_by_scaling_bytes(graph.input_name):
        raise WrongDescription(
            "scales pixels of 0 to 255 itself, and its description scales them already. "
            "Set `input_range: 255` there, and remove `mean` and `std`."
        )


def _probes(size: int) -> Iterator[np.ndarray]:
    """Yield the same few blotchy (size, size, 3) pictures each time, of very different colours."""
    generator = np.random.default_rng(0)
    for colour in _PROBE_COLOURS:
        blotches = cv2.resize(generator.normal(0, 25, (6, 6, 3)), (size, size))
        yield (colour + blotches).clip(0, 255)
    yield generator.uniform(0, 255, (size, size, 3))


def _finite(outputs: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Return the outputs that are finite. A sound graph may overflow on a picture that is no photograph."""
    return [each for each in outputs if np.isfinite(each).all()]


def _check_outputs(graph: Graph, photograph_outputs: Sequence[np.ndarray]) -> None:
    """Compare the kind of values that the graph gives with its description."""
    probes = [graph.scale(picture) for picture in _probes(graph.interface.size)]
    ordinary = _finite(photograph_outputs) + probe_outputs(graph)
    if not ordinary:
        raise UnusableGraph(f"gives values that are not finite (NaN or infinity). {SCALING_REMEDY}")
    extreme = _finite(graph.outputs(each * factor) for each in probes[-3:] for factor in _EXAGGERATIONS)
    if len({len(each) for each in ordinary + extreme}) > 1:
        raise UnusableGraph("gives more values for some pictures than for others. It must be a classifier.")
    if fault := _contradiction(graph, np.array(ordinary), np.array(ordinary + extreme)):
        raise WrongDescription(fault)
    graph.check_count(ordinary[0])


def _contradiction(graph: Graph, ordinary: np.ndarray, every: np.ndarray) -> str | None:
    """Say how the outputs contradict `output` in the description, with the remedy, or return None.

    `ordinary` is (pictures, values). `every` has those rows, and the outputs for exaggerated inputs.
    """
    if not np.ptp(every, axis=0).any():
        return None  # A constant is of no kind. The trial on photographs refuses it.
    operators, several = Operators(graph.model), every.shape[1] > 1
    called_logits = graph.interface.output == "logits"
    if several and _add_up_to(ordinary, 1):
        if called_logits:
            return (
                "gives values that already add up to 1, as a softmax does, and its description calls them "
                "logits. Set `output: probabilities` there."
            )
        return None
    if several and _add_up_to(ordinary, 100):
        return "gives percentages. Export it so that it gives probabilities from 0 to 1, or logits."
    linear = operators.ends_in_linear_layer()
    if _are_fractions(every) and not linear:
        if several:
            return (
                f"gives {every.shape[1]} values from 0 to 1 that do not add up to 1: a sigmoid for each "
                "class, as ordinal and multi-label models have. Neither setting of `output` can read these. "
                "Export it with the one sigmoid that means disease, such as that of grade 2 or worse, and "
                "describe that with two classes, such as `labels: referable`, and `output: probabilities`."
            )
        if called_logits:
            return (
                "gives a value that stays between 0 and 1 whatever the picture, as a sigmoid does, and its "
                "description calls it a logit. Set `output: probabilities` there."
            )
        return None
    never_positive = every.max() <= 0 and not linear
    # The softmax of several log-probabilities is right. The sigmoid of one is not.
    if not several and never_positive and (operators.ends_in_logarithm() or every.max() > -ROUNDING):
        return "gives the logarithm of one probability. Export it with that probability, or with its logit."
    if not called_logits and (several or linear or not _are_fractions(ordinary)):
        return (
            "gives no probabilities, but logits or a log-softmax, and its description calls them "
            "probabilities. Set `output: logits` there."
        )
    return None


def _are_fractions(outputs: np.ndarray) -> bool:
    return bool(outputs.min() >= -ROUNDING and outputs.max() <= 1 + ROUNDING)


def _add_up_to(outputs: np.ndarray, total: float) -> bool:
    shares = outputs / total
    return _are_fractions(shares) and bool(np.abs(shares.sum(axis=1) - 1).max() <= ROUNDING)
