"""A day's model: loading and describing it, scoring with it, and drawing its maps."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ocufed.data.transforms import to_model_size, to_tensor
from ocufed.data.usage import model_identity
from ocufed.errors import OcufedError
from ocufed.inference.attention import PICTURE_SIDE
from ocufed.inference.prediction import outcomes_of, with_thresholds
from ocufed.inference.scoring import draw_map, examine, score_files
from ocufed.models.ensemble import Ensemble, load_ensemble
from ocufed.models.model_file import ModelInfo
from ocufed.screenings.findings import screened_findings
from ocufed.screenings.records import Day, DrawnBox, Reading, ScreeningModel
from site_data_prep.exclusions import Category
from site_data_prep.photograph import encode_jpeg
from site_data_prep.questions import Question

# Drawing a map changes a network for a moment, so maps have a network of their own, and take turns.
Use = Literal["scores", "maps"]
_DRAWING = threading.Lock()


class Loaded(NamedTuple):
    ensemble: Ensemble
    info: ModelInfo
    identity: str


def load(path: Path, use: Use = "scores") -> Loaded:
    """Return the model in a file. The last ones stay in memory while their files are unchanged."""
    try:
        return _load(path, (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None, use)
    except OcufedError as error:
        raise OcufedError(Question(str(error), "model")) from None


@lru_cache(maxsize=2)
def _load(path: Path, stamp: object, use: Use) -> Loaded:
    return Loaded(*load_ensemble(path, "auto"), model_identity(path))


def load_again(model: ScreeningModel, use: Use = "scores") -> Loaded:
    """Return the very model that a day began with. Raises OcufedError if its file has gone or changed."""
    if not model.path.is_file() or (loaded := load(model.path, use)).identity != model.identity:
        cause = f"The model {model.path} has been moved or replaced. Put it back, or start a new screening."
        raise OcufedError(Question(cause, "model"))
    return loaded


def describe(path: Path, loaded: Loaded) -> ScreeningModel:
    """Return what a day keeps of its model. Raises OcufedError if the model can refer nobody."""
    info = loaded.info
    if not any(each.refers for each in info.findings):
        raise OcufedError(
            Question("No finding of this model refers a patient, so it cannot screen.", "model")
        )
    return ScreeningModel(
        path=path,
        identity=loaded.identity,
        study=info.study,
        arm=info.arm,
        data_note=info.data_note,
        preprocessing=info.preprocessing,
        findings=screened_findings(info.task()),
    )


def read_files(
    day: Day, sources: Sequence[str], boxes: Mapping[str, DrawnBox], on_file: Callable[[int], object]
) -> list[tuple[Reading, bytes | None]]:
    """Score these files of the day, and return each one's reading and fingerprint. `boxes` are by file."""
    ensemble, info, _ = load_again(day.model)
    drawn = {source: box.crop() for source, box in boxes.items()}
    scored = score_files(
        ensemble, info, day.settings.folder, sources, with_fingerprints=True, drawn=drawn, on_file=on_file
    )
    outcomes, found = outcomes_of(scored.table, day.thresholds), []
    for source, advice, distance in zip(sources, scored.table["reason"], scored.distances, strict=True):
        outcome, fingerprint = outcomes[source], scored.fingerprints.get(source)
        reading = Reading(
            scores=None if outcome.scores is None else dict(outcome.scores),
            caution=outcome.caution,
            advice=advice,
            blank=outcome.blank,
            is_picture=outcome.caution not in (Category.UNREADABLE, Category.TOO_LARGE),
            distance=None if np.isnan(distance) else distance,
        )
        found.append((reading, None if fingerprint is None else fingerprint.tobytes()))
    return found


def map_of(day: Day, path: Path, box: DrawnBox | None) -> bytes:
    """Return a photograph's attention map as a JPEG, with the finding that it explains in its corner."""
    with _DRAWING:
        ensemble, info, _ = load_again(day.model, "maps")
        info = with_thresholds(info, day.settings.thresholds)
        image, _ = examine(path, info.preprocessing, box.crop() if box else None)
        inputs = to_tensor(to_model_size(image, info.model.size)[None], next(ensemble.parameters()).device)
        both, _ = draw_map(ensemble, info, image, ensemble(inputs)[0].cpu().numpy())
    return encode_jpeg(np.ascontiguousarray(both[:, PICTURE_SIDE:]))
