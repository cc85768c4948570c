"""The trial of someone else's ONNX graph on a site's photographs, before any figure is made of its scores.

A wrong description seldom makes a graph fail. It gives scores, and a report would blame the model for them.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import numpy as np
import pandas as pd
from scipy.special import logit
from scipy.stats import fisher_exact, mannwhitneyu

from ocufed.methods.given import Source
from ocufed.models.onnx_graph import SCALING_REMEDY, Graph, UnusableGraph
from ocufed.models.onnx_probes import WrongDescription, check_description, probe_outputs
from ocufed.study.classes import Classes, disease_score

# Around a score of 0.5, this range of log-odds is a range of 0.0125.
LEAST_LOG_ODDS_RANGE = 0.05
SATURATED = 0.999
# The scores of fewer photographs can agree by chance.
FEWEST_PHOTOGRAPHS = 5
# A one-sided p-value under this shows that scores follow the labels.
SIGNIFICANT = 0.001
# A graph whose log-odds span this much over the made-up pictures responds to its input.
_RESPONSIVE_LOG_ODDS_RANGE = 1
_AT_ONCE = 16
# Two scalings of the pixels are compared on this many photographs, and must differ by this much AUC.
_COMPARED_PHOTOGRAPHS = 100
_LEAST_AUC_GAIN = 0.2

Load = Callable[[str], np.ndarray]
"""Reads the photograph at a path as (size, size, 3) RGB from 0 to 255, at the graph's size."""


class FlatScores(UnusableGraph):
    """The graph's scores do not tell a site's photographs apart."""

    cause = "flat_scores"


def score_photographs(
    content: bytes,
    source: Source,
    findings: Sequence[Classes],
    *,
    labelled: pd.DataFrame,
    paths: Iterable[str],
    load: Load,
    threads: int,
) -> np.ndarray:
    """Return (paths, classes) probabilities, once the graph has passed its trial on the `labelled` rows."""
    assert source.onnx
    graph = Graph(content, source.onnx, [len(each.names) for each in findings], threads)
    try_on_photographs(graph, source.threshold, findings, labelled, load)
    return np.array([graph.probabilities(load(path)) for path in paths])


def try_on_photographs(
    graph: Graph, threshold: float, findings: Sequence[Classes], rows: pd.DataFrame, load: Load
) -> None:
    """Raise `UnusableGraph` if the graph contradicts its description, or scores a site's photographs alike.

    `rows` has a `path` and a `target` for each labelled photograph.
    """
    if graph.is_own_export:
        # Its description cannot be wrong, so even flat scores are a true result.
        return
    classes, *others = findings
    if others:
        raise UnusableGraph("has several findings, which only a file from `ocufed export` can have.")
    # The classes take turns, so that the first few photographs differ as much as any do.
    rows = rows.iloc[np.argsort(rows.groupby("target").cumcount().to_numpy(), kind="stable")]
    check_description(graph, [graph.outputs(graph.scale(load(path))) for path in rows["path"][:_AT_ONCE]])
    if graph.is_given_bytes:
        _check_wants_bytes(graph, classes, rows[:_COMPARED_PHOTOGRAPHS], load)
    if len(rows) >= FEWEST_PHOTOGRAPHS:
        _check_scores_vary(graph, threshold, classes, rows, load)


def _check_wants_bytes(graph: Graph, classes: Classes, rows: pd.DataFrame, load: Load) -> None:
    """Refuse a graph that guesses on pixels of 0 to 255, and tells the classes apart on pixels of 0 to 1.

    Pixels that are too small give flat scores. Those that are too large give scores that vary at random,
    which only the labels can show. The other scaling's scores are used for nothing else.
    """
    diseased = rows["target"].isin(classes.positive).to_numpy()
    if min(diseased.sum(), (~diseased).sum()) < FEWEST_PHOTOGRAPHS:
        return

    def probabilities(divisor: int) -> np.ndarray:
        outputs = (graph.outputs(graph.scale(load(path)) / divisor) for path in rows["path"])
        return np.array([graph.as_probabilities(each) for each in outputs])

    auc, p_value = _ranking(probabilities(1), classes, diseased)
    if p_value < SIGNIFICANT:
        return
    other = probabilities(255)
    other_auc, other_p_value = _ranking(other, classes, diseased)
    # A graph that does want 0 to 255 hardly responds to 0 to 1, however its scores happen to rank.
    responds = _log_odds_range(other) >= _RESPONSIVE_LOG_ODDS_RANGE
    if responds and other_p_value < SIGNIFICANT and other_auc - auc >= _LEAST_AUC_GAIN:
        raise WrongDescription(
            "only guesses on pixels of 0 to 255, which its description gives it, and tells the classes here "
            "apart on pixels of 0 to 1. Set `input_range: 1` there, with the `mean` and `std` that its "
            "author used in training."
        )


def _ranking(probabilities: np.ndarray, classes: Classes, diseased: np.ndarray) -> tuple[float, float]:
    """Return the AUC of these (photographs, classes) probabilities, and the p-value of its being over 0.5."""
    score = disease_score(probabilities, classes.positive)
    test = mannwhitneyu(score[diseased], score[~diseased], alternative="greater")
    return float(test.statistic / (diseased.sum() * (~diseased).sum())), float(test.pvalue)


def _check_scores_vary(
    graph: Graph, threshold: float, classes: Classes, rows: pd.DataFrame, load: Load
) -> None:
    """Refuse flat or saturated scores. A sound graph passes on the first few photographs."""
    paths, scores = iter(rows["path"]), []
    while more := [graph.probabilities(load(path)) for path in islice(paths, _AT_ONCE)]:
        scores += more
        if (
            _log_odds_range(np.array(scores)) >= LEAST_LOG_ODDS_RANGE
            and _sure_class(np.array(scores)) is None
        ):
            return
    if fault := _why_no_figures(graph, np.array(scores), threshold, classes, rows["target"].to_numpy()):
        raise FlatScores(f"{fault}, so no figure can be made of them. {SCALING_REMEDY}")


def _why_no_figures(
    graph: Graph, probabilities: np.ndarray, threshold: float, classes: Classes, targets: np.ndarray
) -> str | None:
    """Say what is wrong with flat or saturated probabilities, or return None if a sound model gives them."""
    referred = disease_score(probabilities, classes.positive) >= threshold
    if (sure := _sure_class(probabilities)) is not None:
        # It may be right, at a site of that one class; and a very low threshold may still divide them.
        if set(targets) == {sure} or 0 < referred.sum() < len(referred):
            return None
        return (
            f"has saturated scores: it gives every photograph here the class '{classes.names[sure]}', "
            f"with a probability above {SATURATED}"
        )
    if len(set(targets)) == 1:
        # Photographs of one class may deserve one score, if other pictures get another.
        others = [graph.as_probabilities(each) for each in probe_outputs(graph)]
        sound = _log_odds_range(np.vstack([probabilities, *others])) >= _RESPONSIVE_LOG_ODDS_RANGE
    else:
        # However small its logits are, a model works if its decisions follow the labels.
        table = np.bincount(2 * np.isin(targets, classes.positive) + referred, minlength=4).reshape(2, 2)
        sound = fisher_exact(table, alternative="greater").pvalue < SIGNIFICANT
    return None if sound else "gives scores that hardly vary from one photograph here to the next"


def _sure_class(probabilities: np.ndarray) -> int | None:
    """Return the class that has a probability above `SATURATED` in every row, or None if none has."""
    least = probabilities.min(axis=0)
    return int(least.argmax()) if least.max() > SATURATED else None


def _log_odds_range(probabilities: np.ndarray) -> float:
    """Return the widest range of any class's log-odds, over (pictures, classes) probabilities."""
    return float(np.ptp(logit(probabilities.clip(1e-7, 1 - 1e-7)), axis=0).max())
