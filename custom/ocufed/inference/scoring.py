"""Scoring raw photographs, each prepared as the model's training images were."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch
from PIL import Image

from ocufed.data.transforms import to_model_size, to_tensor
from ocufed.inference.attention import attention_maps, explains_a_class, map_beside_photograph
from ocufed.inference.cautions import FAR, FARTHEST, distances, picture_cautions
from ocufed.inference.decision import column_of, finding_that_matters, predicted_classes, threshold_of
from ocufed.models.ensemble import Ensemble
from ocufed.models.model_file import FindingInfo, ModelInfo
from ocufed.study.classes import disease_score
from ocufed.training.features import FeatureExtractor
from site_data_prep.crops.crop import Crop
from site_data_prep.duplicates import fingerprint
from site_data_prep.exclusions import Category, UnusablePhotograph
from site_data_prep.formats.recognition import is_photograph
from site_data_prep.listing import UNRECOGNISED
from site_data_prep.photograph import crop_photograph, read_photograph
from site_data_prep.site import Preprocessing

OK = "ok"
# Photographs are prepared, and then scored, this many at a time.
_BATCH = 32
# `prepare` advises a box in its review page, which `predict` does not write.
_ADVICE = {
    Category.NO_FACE: "No face was found. Take the photograph again with the whole face in it, upright.",
    Category.SEVERAL_FACES: "It shows more than one face. Crop it to the patient's, or take it again.",
}


@dataclass(frozen=True)
class Scored:
    # The rows of predictions.csv.
    table: pd.DataFrame
    # By name, a small copy of each photograph that has a score, if they were asked for.
    fingerprints: dict[str, np.ndarray]
    # By photograph, the finding that its map explains. It is empty where the map is that of every finding.
    mapped: dict[str, str]
    # Each row's distance from the training data. NaN without a score, or if the model does not record that.
    distances: np.ndarray


def score_files(
    ensemble: Ensemble,
    info: ModelInfo,
    root: Path,
    names: Sequence[str],
    *,
    attention: Path | None = None,
    with_fingerprints: bool = False,
    drawn: Mapping[str, Crop] | None = None,
    on_file: Callable[[int], object] = lambda done: None,
) -> Scored:
    """Score the files `names` under `root`, and draw their maps into the folder `attention`.

    `drawn` has, by name, the boxes that stand in for the automatic crop.
    """
    cautions, away = [""] * len(names), np.full(len(names), np.nan)
    statuses, reasons = [OK] * len(names), [""] * len(names)
    probabilities = np.full((len(names), sum(info.sizes)), np.nan)
    batch: dict[int, np.ndarray] = {}
    mapped: dict[str, str] = {}
    fingerprints, extractor = {}, FeatureExtractor(ensemble.encoders, info.model.size)
    for row, name in enumerate(names):
        try:
            batch[row], found = examine(root / name, info.preprocessing, (drawn or {}).get(name))
            cautions[row] = "; ".join(found)
            if with_fingerprints:
                fingerprints[name] = fingerprint(batch[row])
        except UnusablePhotograph as error:
            statuses[row], reasons[row] = error.category.value, _ADVICE.get(error.category, error.reason)
            cautions[row] = f"No score: {statuses[row]}"
        if batch and (len(batch) == _BATCH or row == len(names) - 1):
            probabilities[list(batch)], away[list(batch)] = _score(
                ensemble, extractor, info, list(batch.values())
            )
            if attention:
                for at, image in batch.items():
                    # The suffix is added, not replaced: a.jpg and a.tif may lie side by side.
                    path = attention / f"{names[at]}.png"
                    picture, mapped[names[at]] = draw_map(ensemble, info, image, probabilities[at])
                    path.parent.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(picture).save(path, compress_level=1)
            batch.clear()
        on_file(row + 1)

    for row in np.flatnonzero(away > FARTHEST).tolist():
        cautions[row] = "; ".join(filter(None, (cautions[row], FAR)))
    has_score = np.array(statuses) == OK
    parts = (_columns(probabilities[:, info.rows[each.name]], has_score, each) for each in info.findings)
    table = pd.concat([pd.DataFrame({"image": names, "status": statuses}), *parts], axis=1)
    table = table.assign(reason=reasons, caution=cautions)
    if any(mapped.values()):
        table["map"] = table["image"].map(mapped)
    return Scored(table, fingerprints, mapped, away)


def examine(
    path: Path, preprocessing: Preprocessing, drawn: Crop | None = None
) -> tuple[np.ndarray, list[str]]:
    """Return the pixels that a site would hold for this file, and the cautions that they call for."""
    if not is_photograph(path):
        raise UnusablePhotograph(Category.UNREADABLE, UNRECOGNISED)
    photograph = read_photograph(path, preprocessing)
    prepared = crop_photograph(path, photograph, preprocessing, drawn)
    pixels = cv2.imdecode(np.frombuffer(prepared.jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    return pixels, picture_cautions(photograph, prepared.crop, preprocessing)


def _score(
    ensemble: Ensemble, extractor: FeatureExtractor, info: ModelInfo, prepared: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return a batch's probabilities, and how far each image lies from the training data."""
    device, features = next(ensemble.parameters()).device, extractor.of(prepared, lambda image: image)
    probabilities: np.ndarray = ensemble.probabilities(torch.as_tensor(features, device=device)).cpu().numpy()
    if not info.training_features:
        return probabilities, np.full(len(prepared), np.nan)
    return probabilities, distances(features[0], info.training_features)


def draw_map(
    ensemble: Ensemble, info: ModelInfo, image: np.ndarray, probabilities: np.ndarray
) -> tuple[np.ndarray, str]:
    """Return an image beside its attention map, and the name of the finding that the map explains."""
    device, finding = next(ensemble.parameters()).device, finding_that_matters(probabilities, info)
    rows, name = info.rows[finding.name], finding.name if explains_a_class(ensemble) else ""
    answer = rows.start + predicted_classes(probabilities[None, rows], finding)
    inputs = to_tensor(to_model_size(image, info.model.size)[None], device)
    (heat,) = attention_maps(ensemble, inputs, torch.tensor(answer, device=device))
    return map_beside_photograph(image, heat, name), name


def _columns(probabilities: np.ndarray, has_score: np.ndarray, finding: FindingInfo) -> pd.DataFrame:
    """Return one finding's columns of predictions.csv."""
    # Where the study's threshold could not be chosen, 0.5 may call every diseased eye healthy.
    answered = has_score & (not finding.threshold_problem)
    score = disease_score(probabilities, finding.positive)
    answers = pd.Series(np.array(finding.classes)[predicted_classes(probabilities, finding)]).where(answered)
    table = pd.DataFrame({"prediction": answers, "score": score})
    table[[f"p_{name}" for name in finding.classes]] = probabilities
    if finding.positive and (finding.name or len(finding.classes) > 2):
        table["positive"] = pd.Series(score >= threshold_of(finding), dtype="boolean").where(answered)
    return table.rename(columns=lambda heading: column_of(heading, finding.name))
