"""A model as ONNX, checked against PyTorch, with its model card."""

import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

from ocufed.errors import OcufedError
from ocufed.inference.model_card import model_card
from ocufed.inference.outputs import require_new_file
from ocufed.models.ensemble import Ensemble, load_ensemble
from ocufed.models.model_file import RECORD_KEY, ModelInfo
from site_data_prep.files import PARTIAL_SUFFIX, write_atomically

INPUT, OUTPUT = "images", "probabilities"
OPSET = 18
TOLERANCE = 1e-4


def export(model: str | Path, out: str | Path) -> Path:
    """Write the model to `out` as ONNX, and its model card beside it. Returns the card's path.

    The graph takes `images`, float32 (N, 3, size, size) in [0, 1], and gives `probabilities`, (N, classes).
    """
    model, out = Path(model), Path(out)
    require_new_file(out)
    card = out.with_name(f"{out.stem}-card.md")
    # Weights too large for one ONNX file go into the second of these.
    for companion in (card, out.with_name(f"{out.name}.data")):
        require_new_file(companion)
    ensemble, info = load_ensemble(model)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", out.parent) as folder:
        draft = Path(folder, out.name)
        _convert(ensemble, info, draft)
        difference = _largest_difference(ensemble, info, draft)
        if not difference <= TOLERANCE:
            raise OcufedError(
                f"As ONNX, {model} gives probabilities up to {difference:.1e} away from PyTorch's, and "
                f"{TOLERANCE:.0e} is allowed. Nothing was written. `ocufed predict` can still use the model."
            )
        text = model_card(model, info, len(ensemble.members), draft, difference)
        for path in Path(folder).iterdir():
            path.replace(out.with_name(path.name))
    write_atomically(card, text.encode())
    return card


def _test_images(count: int, size: int) -> torch.Tensor:
    """Smooth colours with some noise: plain noise drives a network's probabilities to exactly 0 and 1."""
    generator = torch.Generator().manual_seed(count)
    smooth = torch.nn.functional.interpolate(
        torch.rand(count, 3, 4, 4, generator=generator), size, mode="bilinear"
    )
    return 0.95 * smooth + 0.05 * torch.rand(smooth.shape, generator=generator)


def _convert(ensemble: Ensemble, info: ModelInfo, out: Path) -> None:
    # The exporter's notices are about its own internals, and the result is checked afterwards.
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                ensemble,
                (_test_images(2, info.model.size),),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError:
        raise OcufedError(
            f"PyTorch cannot convert {info.model.name} to ONNX. `ocufed predict` can still use the model."
        ) from None
    finally:
        logger.setLevel(level)
    assert program is not None
    # Each node would carry a stack trace, with this machine's paths.
    ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props[RECORD_KEY] = info.model_dump_json()
    program.save(out, external_data=False)


def _largest_difference(ensemble: Ensemble, info: ModelInfo, path: Path) -> float:
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    # Another batch size than the one traced, to show that the graph takes any.
    images = _test_images(3, info.model.size)
    (probabilities,) = session.run([OUTPUT], {INPUT: images.numpy()})
    return float(np.abs(probabilities - ensemble(images).numpy()).max())
