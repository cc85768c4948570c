"""Predictions for raw photographs."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from tqdm import tqdm

from ocufed.data.transforms import to_model_size, to_tensor
from ocufed.errors import OcufedError
from ocufed.folders import require_new_file, require_new_folder
from ocufed.inference.attention import attention_maps, map_beside_photograph
from ocufed.inference.decision import about_threshold, predicted_classes, scores, threshold_of
from ocufed.models.ensemble import Ensemble, load_ensemble
from ocufed.models.model_file import ModelInfo
from site_data_prep.exclusions import UnusablePhotograph
from site_data_prep.photograph import list_photographs, prepare_photograph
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
) -> pd.DataFrame:
    """Score a photograph, or all in a folder and its subfolders, prepared as the model's training was.

    Returns a row for each photograph, and writes the same to `out` as CSV. One that cannot be read or cropped
    has a `status` other than "ok", a `reason` and no score. `attention` is a new folder for attention maps.
    """
    out, attention = (None if path is None else Path(path) for path in (out, attention))
    root, paths = _photographs(Path(images))
    if out:
        require_new_file(out)
    if attention:
        require_new_folder(attention)
        if attention.resolve().is_relative_to(Path(images).resolve()):
            raise OcufedError(
                f"{attention} lies inside {images}, where the maps would later be taken for photographs. "
                "Choose a folder outside it."
            )
    ensemble, info = load_ensemble(Path(model))
    ensemble.to("cuda" if torch.cuda.is_available() else "cpu")

    names = [path.relative_to(root).as_posix() for path in paths]
    statuses, reasons = [OK] * len(paths), [""] * len(paths)
    probabilities = np.full((len(paths), len(info.classes)), np.nan)
    batch_size = min(max(BATCH_PIXELS // info.model.size**2, 1), LARGEST_BATCH)
    batch: dict[int, np.ndarray] = {}
    for row, path in enumerate(tqdm(paths, unit="photograph", disable=None, leave=False)):
        try:
            batch[row] = prepare_photograph(path, info.preprocessing)
        except UnusablePhotograph as error:
            statuses[row], reasons[row] = error.category.value, error.reason
        if batch and (len(batch) == batch_size or row == len(paths) - 1):
            # The suffix is added, not replaced: a.jpg and a.tif may lie side by side.
            maps = [attention / f"{names[i]}.png" for i in batch] if attention else []
            probabilities[list(batch)] = _score(ensemble, info, list(batch.values()), maps)
            batch.clear()

    table = _table(names, statuses, probabilities, info).assign(reason=reasons)
    table.attrs["threshold"] = about_threshold(info) if info.positive else ""
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_csv(out, table)
    return table


def _photographs(images: Path) -> tuple[Path, list[Path]]:
    if images.is_file():
        return images.parent, [images]
    if not (paths := list_photographs(images)):
        raise OcufedError(f"There is no photograph in {images} or its subfolders.")
    return images, paths


def _score(ensemble: Ensemble, info: ModelInfo, prepared: list[np.ndarray], maps: list[Path]) -> np.ndarray:
    """The probabilities of a batch. Draws an attention map to each of `maps`."""
    device = next(ensemble.parameters()).device
    inputs = to_tensor(np.stack([to_model_size(image, info.model.size) for image in prepared])).to(device)
    probabilities: np.ndarray = ensemble(inputs).cpu().numpy()
    if maps:
        classes = torch.as_tensor(predicted_classes(probabilities, info), device=device)
        for path, image, heat in zip(maps, prepared, attention_maps(ensemble, inputs, classes), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(map_beside_photograph(image, heat)).save(path, compress_level=1)
    return probabilities


def _table(names: list[str], statuses: list[str], probabilities: np.ndarray, info: ModelInfo) -> pd.DataFrame:
    scored = np.array(statuses) == OK
    score = scores(probabilities, info)
    answers = pd.Series(np.array(info.classes)[predicted_classes(probabilities, info)]).where(scored)
    table = pd.DataFrame({"image": names, "status": statuses, "prediction": answers, "score": score})
    table[[f"p_{name}" for name in info.classes]] = probabilities
    if len(info.classes) > 2 and info.positive:
        table["positive"] = pd.Series(score >= threshold_of(info), dtype="boolean").where(scored)
    return table
