"""Scoring a site's images with a given model: an Ocufed model's weights, or someone else's ONNX graph."""

import hashlib

import numpy as np
import pandas as pd
import torch

from ocufed.messages import Refusal
from ocufed.methods.given import Source
from ocufed.models.given import GRAPH
from ocufed.site.context import Site
from ocufed.study.plan import Stage
from ocufed.updates.weighting import Arrays


def given_probabilities(
    site: Site, stage: Stage, source: Source, weights: Arrays, rows: pd.DataFrame
) -> np.ndarray:
    """Return (images, classes). At an external site every fold asks for the same, so they are remembered."""
    if (asked := (stage.key, *rows["path"])) not in site.given_scores:
        if source.onnx:
            site.given_scores[asked] = _run_graph(site, source, weights[GRAPH].tobytes(), rows)
        else:
            site.given_scores[asked] = site.trainer(stage).probabilities(weights, rows)
    return site.given_scores[asked]


def _run_graph(site: Site, source: Source, content: bytes, rows: pd.DataFrame) -> np.ndarray:
    # Few studies need ONNX Runtime.
    from ocufed.models.onnx_graph import UnusableGraph
    from ocufed.models.onnx_trial import score_photographs

    if hashlib.sha256(content).hexdigest() != source.sha256:
        raise Refusal("graph", "The server sent another ONNX graph than the one that the study names.")

    def load(path: str) -> np.ndarray:
        assert source.onnx
        site.stop_if_aborted()
        return site.images.load([path], source.onnx.size)[0]

    try:
        return score_photographs(
            content,
            source,
            [each.classes for each in site.data.by_finding.values()],
            labelled=site.data.rows[site.data.is_labelled],
            paths=rows["path"],
            load=load,
            threads=torch.get_num_threads(),
        )
    except UnusableGraph as error:
        raise Refusal(error.cause, str(error)) from None
