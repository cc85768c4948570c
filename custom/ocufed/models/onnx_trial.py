"""The trial of someone else's ONNX graph, before any figure is made from its scores.

A wrong description seldom makes a graph fail. It gives scores, and a report would blame the model for them.
So the graph is run on made-up pictures, which show what kind of values it gives, and then on a site's own
photographs, which show whether its scores vary.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import cv2
import numpy as np
import pandas as pd
from scipy.special import logit

from ocufed.models.onnx_graph import ROUNDING, Graph, UnusableGraph
from ocufed.models.onnx_operators import Operators
from ocufed.strategies.given import Source
from ocufed.study.classes import Classes

# Around a score of 0.5, this range of log-odds is a range of 0.0125.
LEAST_LOG_ODDS_RANGE = 0.05
SATURATED = 0.999
# The scores of fewer photographs can agree by chance.
FEWEST_PHOTOGRAPHS = 5
_AT_ONCE = 16
# Inputs this many times too large drive most logits out of 0 to 1, and no probability.
_EXAGGERATIONS = (30, -30)
_PROBE_COLOURS = ((190, 85, 35), (20, 20, 20), (235, 235, 235), (60, 110, 190))

_SCALING_REMEDY = (
    "Most often its pixels are scaled wrongly. Ask its author how they were scaled in training, and give "
    "that as `mean`, `std` and `input_range` (1 or 255) in its description. Check `preprocessing` too."
)


class FlatScores(UnusableGraph):
    cause = "flat_scores"


class WrongDescription(UnusableGraph):
    cause = "description"


def try_on_probes(graph: Graph) -> None:
    """Raise `UnusableGraph` if made-up pictures show that the graph is not what its description says."""
    _check_input_range(graph)
    _check_outputs(graph, photographs=[])


def try_on_photographs(
    graph: Graph, threshold: float, classes: Classes, rows: pd.DataFrame, load: Callable[[str], np.ndarray]
) -> None:
    """Raise `UnusableGraph` if the graph contradicts its description, or scores a site's photographs alike.

    `rows` has a `path` and a `target` for each labelled photograph, and `load` reads one at the graph's size.
    A sound graph passes on the first few. Only a graph that fails is run on them all.
    """
    if graph.is_own_export:
        # Its description cannot be wrong, so even flat scores are a true result.
        return
    _check_input_range(graph)
    # The classes take turns, so that the first few photographs differ as much as any do.
    turn = rows.groupby("target").cumcount().to_numpy()
    paths = iter(rows["path"].to_numpy()[np.argsort(turn, kind="stable")])
    outputs = [graph.outputs(graph.scale(load(path))) for path in islice(paths, _AT_ONCE)]
    _check_outputs(graph, outputs)
    if len(rows) < FEWEST_PHOTOGRAPHS:
        return
    scores, targets = [graph.as_probabilities(each) for each in outputs], set(rows["target"])
    while fault := _flatness(np.array(scores), threshold, classes, targets):
        more = [graph.probabilities(load(path)) for path in islice(paths, _AT_ONCE)]
        if not more:
            raise FlatScores(f"{fault}, so no figure can be made of them. {_SCALING_REMEDY}")
        scores += more


def score_photographs(
    content: bytes,
    source: Source,
    classes: Classes,
    *,
    labelled: pd.DataFrame,
    paths: Iterable[str],
    load: Callable[[str], np.ndarray],
    threads: int,
) -> np.ndarray:
    """Return (paths, classes) probabilities, once the graph has passed its trial on the `labelled` rows."""
    assert source.onnx
    graph = Graph(content, source.onnx, len(classes.names), threads)
    try_on_photographs(graph, source.threshold, classes, labelled, load)
    return np.array([graph.probabilities(load(path)) for path in paths])


def _flatness(probabilities: np.ndarray, threshold: float, classes: Classes, targets: set[int]) -> str | None:
    """Say how these (photographs, classes) probabilities fail to tell photographs apart, or return None."""
    surest = int(probabilities.min(axis=0).argmax())
    if probabilities[:, surest].min() > SATURATED:
        positive = probabilities[:, classes.positive].sum(axis=1) >= threshold
        # It may be right, at a site of that one class; and a very low threshold may still divide them.
        if targets == {surest} or 0 < positive.sum() < len(positive):
            return None
        return (
            f"has saturated scores: it gives every photograph here the class '{classes.names[surest]}', "
            f"with a probability above {SATURATED}"
        )
    log_odds = logit(probabilities.clip(1e-7, 1 - 1e-7))
    if np.ptp(log_odds, axis=0).max() < LEAST_LOG_ODDS_RANGE:
        return "gives scores that hardly vary from one photograph here to the next"
    return None


def _check_input_range(graph: Graph) -> None:
    span = 1 / max(graph.interface.std)
    if span < 100 and Operators(graph.model).starts_by_scaling_bytes(graph.input_name):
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
    """A sound graph may overflow on a picture that is no photograph."""
    return [each for each in outputs if np.isfinite(each).all()]


def _check_outputs(graph: Graph, photographs: Sequence[np.ndarray]) -> None:
    """Compare the kind of values that the graph gives with its description. `photographs` are outputs."""
    probes = [graph.scale(picture) for picture in _probes(graph.interface.size)]
    ordinary = _finite([*photographs, *map(graph.outputs, probes)])
    if not ordinary:
        raise UnusableGraph(f"gives values that are not finite (NaN or infinity). {_SCALING_REMEDY}")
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
