"""Predictions for raw photographs."""

from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import pandas as pd
import torch
from PIL import Image
from tqdm import tqdm

from ocufed.data.transforms import to_model_size, to_tensor
from ocufed.errors import OcufedError
from ocufed.folders import require_new_file, require_new_folder
from ocufed.inference.attention import attention_maps, map_beside_photograph
from ocufed.inference.cautions import FAR, FARTHEST, distances, picture_cautions
from ocufed.inference.decision import about_threshold, predicted_classes, scores, threshold_of
from ocufed.inference.screening import decide, find_patients
from ocufed.models.ensemble import Ensemble, load_ensemble
from ocufed.models.model_file import ModelInfo
from site_data_prep.exclusions import UnusablePhotograph
from site_data_prep.photograph import crop_photograph, list_photographs, read_photograph
from site_data_prep.site import Preprocessing
from site_data_prep.tables import write_csv

OK = "ok"
# Eight images at 224 px. Larger batches take more memory, and no less time on a CPU.
BATCH_PIXELS = 8 * 224 * 224
LARGEST_BATCH = 16


def predict(
    model: str | Path,
    images: str | Path,
    out: str | Path | None = None,
    *,
    attention: str | Path | None = None,
    patients: str | Path | None = None,
    threshold: float | None = None,
    device: str = "auto",
    labels: str | Path | None = None,
    patient_column: str | None = None,
    name_pattern: str | None = None,
    folders: Literal["patients", "ignore"] = "ignore",
) -> pd.DataFrame:
    """Score a photograph, or all in a folder and its subfolders, prepared as the model's training was.

    Returns a row for each photograph, and writes the same to `out` as CSV. One that cannot be read or cropped
    has a `status` other than "ok", a `reason` and no score. `attention` is a new folder for attention maps.
    `patients` is a new CSV file of decisions; the arguments from `labels` on find patients as in `prepare`.
    """
    out, attention, patients, labels = (
        None if path is None else Path(path) for path in (out, attention, patients, labels)
    )
    root, paths = _photographs(Path(images))
    for path in filter(None, (out, patients)):
        require_new_file(path)
    outputs = [path.resolve() for path in (out, patients, attention) if path]
    if len(set(outputs)) < len(outputs):
        raise OcufedError("--out, --patients and --attention each need a name of their own.")
    if not patients and (labels or patient_column or name_pattern or folders != "ignore"):
        raise OcufedError("The options that find patients need --patients, the table of their decisions.")
    if folders not in ("patients", "ignore"):
        raise OcufedError(f"--folders is patients or ignore, not {folders}.")
    if patient_column and not labels:
        raise OcufedError("A column was named, but no sheet. Give it with --labels.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise OcufedError(f"The threshold is a score from 0 to 1, and {threshold} is not.")
    if attention:
        require_new_folder(attention)
        if attention.resolve().is_relative_to(Path(images).resolve()):
            raise OcufedError(
                f"{attention} lies inside {images}, where the maps would later be taken for photographs. "
                "Choose a folder outside it."
            )
    ensemble, info = load_ensemble(Path(model), device)
    if not info.positive and (patients or threshold is not None):
        raise OcufedError(
            f"{model} has {len(info.classes)} classes and no score of disease. "
            "Leave out --patients and --threshold."
        )
    about = about_threshold(info) if info.positive else ""
    if threshold is not None:
        about = f"The threshold of {threshold:g} was given, in place of the model's {threshold_of(info):.3g}."
        info = info.model_copy(update={"threshold": threshold})

    names = [path.relative_to(root).as_posix() for path in paths]
    # Before the long work, which a mistake in a sheet or a pattern would waste.
    identities, notes = (
        find_patients(root, names, labels, patient_column, name_pattern, folders) if patients else ([], [])
    )
    table = _predictions(ensemble, info, paths, names, attention)
    table.attrs |= {"threshold": about, "notes": notes}
    if out:
        _write(out, table)
    if patients:
        decisions = decide(table, identities, threshold_of(info))
        table.attrs["decisions"] = decisions["decision"].value_counts().to_dict()
        _write(patients, decisions)
    return table


def _write(path: Path, table: pd.DataFrame) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_csv(path, table)


def examine(path: Path, preprocessing: Preprocessing) -> tuple[np.ndarray, list[str]]:
    """The pixels that a site would hold for this file, and the cautions that they call for."""
    photograph = read_photograph(path, preprocessing)
    prepared = crop_photograph(path, photograph, preprocessing)
    pixels = cv2.imdecode(np.frombuffer(prepared.jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    return pixels, picture_cautions(photograph, prepared.crop, preprocessing)


def batch_size(info: ModelInfo) -> int:
    return min(max(BATCH_PIXELS // info.model.size**2, 1), LARGEST_BATCH)


def as_inputs(prepared: list[np.ndarray], ensemble: Ensemble, info: ModelInfo) -> torch.Tensor:
    device = next(ensemble.parameters()).device
    return to_tensor(np.stack([to_model_size(image, info.model.size) for image in prepared]), device)


def _predictions(
    ensemble: Ensemble, info: ModelInfo, paths: list[Path], names: list[str], attention: Path | None
) -> pd.DataFrame:
    cautions, far = [""] * len(paths), np.zeros(len(paths), bool)
    statuses, reasons = [OK] * len(paths), [""] * len(paths)
    probabilities = np.full((len(paths), len(info.classes)), np.nan)
    batch: dict[int, np.ndarray] = {}
    for row, path in enumerate(tqdm(paths, unit="photograph", disable=None, leave=False)):
        try:
            batch[row], found = examine(path, info.preprocessing)
            cautions[row] = "; ".join(found)
        except UnusablePhotograph as error:
            statuses[row], reasons[row] = error.category.value, error.reason
            cautions[row] = f"No score: {statuses[row]}"
        if batch and (len(batch) == batch_size(info) or row == len(paths) - 1):
            # The suffix is added, not replaced: a.jpg and a.tif may lie side by side.
            maps = [attention / f"{names[i]}.png" for i in batch] if attention else []
            probabilities[list(batch)], far[list(batch)] = _score(ensemble, info, list(batch.values()), maps)
            batch.clear()

    for row in np.flatnonzero(far).tolist():
        cautions[row] = "; ".join(filter(None, (cautions[row], FAR)))
    return _table(names, statuses, probabilities, info).assign(reason=reasons, caution=cautions)


def _photographs(images: Path) -> tuple[Path, list[Path]]:
    if images.is_file():
        return images.parent, [images]
    if not (paths := list_photographs(images)):
        raise OcufedError(f"There is no photograph in {images} or its subfolders.")
    return images, paths


def _score(
    ensemble: Ensemble, info: ModelInfo, prepared: list[np.ndarray], maps: list[Path]
) -> tuple[np.ndarray, np.ndarray]:
    """A batch's probabilities, and which images lie far from the training data. Draws each of `maps`."""
    inputs = as_inputs(prepared, ensemble, info)
    features = ensemble.features(inputs)
    probabilities: np.ndarray = ensemble.probabilities(features).cpu().numpy()
    far = np.zeros(len(prepared), bool)
    if info.training_features:
        far = distances(features[0].cpu().numpy(), info.training_features) > FARTHEST
    if maps:
        classes = torch.as_tensor(predicted_classes(probabilities, info), device=inputs.device)
        for path, image, heat in zip(maps, prepared, attention_maps(ensemble, inputs, classes), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(map_beside_photograph(image, heat)).save(path, compress_level=1)
    return probabilities, far


def _table(names: list[str], statuses: list[str], probabilities: np.ndarray, info: ModelInfo) -> pd.DataFrame:
    scored = np.array(statuses) == OK
    score = scores(probabilities, info)
    answers = pd.Series(np.array(info.classes)[predicted_classes(probabilities, info)]).where(scored)
    table = pd.DataFrame({"image": names, "status": statuses, "prediction": answers, "score": score})
    table[[f"p_{name}" for name in info.classes]] = probabilities
    if len(info.classes) > 2 and info.positive:
        table["positive"] = pd.Series(score >= threshold_of(info), dtype="boolean").where(scored)
    return table
