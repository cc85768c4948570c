"""A model as ONNX, checked against PyTorch, with its model card (Mitchell et al. 2019) in Markdown."""

import hashlib
import logging
import re
import tempfile
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
import onnxruntime
import torch
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass
from pydantic_core import to_json

from ocufed.errors import OcufedError
from ocufed.evaluation.estimates import Note
from ocufed.folders import require_new_file
from ocufed.inference.adaptation import lost_guarantee
from ocufed.inference.decision import about_threshold, threshold_of
from ocufed.models.ensemble import Ensemble, load_ensemble
from ocufed.models.model_file import RECORD_KEY, FindingInfo, ModelInfo, load_model, save_model
from ocufed.study.records import FoldEstimate
from site_data_prep.files import PARTIAL_SUFFIX, write_atomically
from site_data_prep.tables import read_csv

INPUT, OUTPUT = "images", "probabilities"
OPSET = 18
TOLERANCE = 1e-4
METRICS = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity", "accuracy": "Accuracy"}
PATIENT_METRICS = {
    "patient_sensitivity": "Sensitivity by patient",
    "patient_specificity": "Specificity by patient",
}
_UNRELIABLE = (Note.FEW_PATIENTS, Note.SEPARATED)
_COLUMNS = {"arm", "model", "site", "fold", "metric", "value", "ci_low", "ci_high", "n", "note"}


@dataclass(frozen=True)
class _CardPart:
    """What the card says of one finding."""

    finding: FindingInfo
    first_column: int
    threshold: float
    about_threshold: str
    metrics: list[str]
    results: list[list[str]]
    """A row for each site, with its name, its images and the `metrics`."""


def export_whole(model: Path, out: Path) -> None:
    """Write the model to `out` as one Ocufed file, also if it shares its backbone with another."""
    require_new_file(out)
    save_model(out, *load_model(model))


def export(model: str | Path, out: str | Path) -> Path:
    """Write the model to `out` as ONNX, and its model card beside it. Returns the card's path.

    The graph takes `images`, float32 (N, 3, size, size) in [0, 1], and gives `probabilities`, (N, classes).
    Several findings' classes lie side by side, and each finding's add up to 1.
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
    """Return smooth colours with some noise. Plain noise drives probabilities to exactly 0 and 1."""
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
    record = {key: value for key, value in info.header().items() if key != "training_features"}
    program.model.metadata_props[RECORD_KEY] = to_json(record).decode()
    program.save(out, external_data=False)


def _largest_difference(ensemble: Ensemble, info: ModelInfo, path: Path) -> float:
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    # Another batch size than the one traced, to show that the graph takes any.
    images = _test_images(3, info.model.size)
    (probabilities,) = session.run([OUTPUT], {INPUT: images.numpy()})
    return float(np.abs(probabilities - ensemble(images).numpy()).max())


def model_card(model: Path, info: ModelInfo, members: int, onnx: Path, difference: float) -> str:
    """Return the card. `difference` is the largest between the ONNX file's and PyTorch's probabilities."""
    with onnx.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["text"] = _as_text
    return environment.from_string((files(__package__) / "model_card.md.j2").read_text("utf-8")).render(
        info=info,
        members=members,
        parts=[_card_part(model, info, each) for each in info.findings],
        lost_guarantee=lost_guarantee(info),
        onnx=onnx.name,
        checksum=checksum,
        difference=difference,
    )


def _card_part(model: Path, info: ModelInfo, finding: FindingInfo) -> _CardPart:
    metrics = METRICS | PATIENT_METRICS if finding.threshold_by_patient else METRICS
    is_final = info.fold is None
    return _CardPart(
        finding,
        first_column=info.rows[finding.name].start,
        threshold=threshold_of(finding),
        about_threshold=about_threshold(finding, is_final),
        metrics=list(metrics.values()),
        results=_estimates(finding, metrics)
        if finding.adapted or is_final
        else _results(model.resolve(), info, finding.name, metrics),
    )


def _as_text(value: object) -> str:
    """Escape a user's words, so that no Markdown or HTML takes effect. `_` inside a word has none."""
    return re.sub(r"[\\`*\[\]<>|#&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split()))


def _estimates(finding: FindingInfo, metrics: Collection[str]) -> list[list[str]]:
    """Return a row for each site, from the record of a final or an adapted model."""
    if record := finding.adapted:
        row = [str(record.get(key, "")) for key in ("site", "images", *METRICS.values())]
        return [row] if "AUC" in record else []
    rows = []
    for site in dict.fromkeys(each.site for each in finding.estimates):
        found = [each for each in finding.estimates if each.site == site]
        cells = {}
        for each in (each for each in found if _holds_at_threshold(each, finding)):
            value, low, high = ("" if x is None else str(x) for x in (each.value, each.low, each.high))
            cells[each.metric] = _figure(value, low, high, "unreliable" if each.note in _UNRELIABLE else "")
        images = max(each.images or 0 for each in found) or ""
        name = f"{site} (external)" if found[0].external else site
        rows.append([name, str(images), *(cells.get(metric, "") for metric in metrics)])
    return rows


def _holds_at_threshold(estimate: FoldEstimate, finding: FindingInfo) -> bool:
    """Return whether a figure needs no threshold, or was measured at the model's own."""
    if estimate.how != "older" or estimate.metric == "auc" or not finding.positive:
        return True
    return finding.operating_point == "default" and not finding.threshold_problem


def _results(model: Path, info: ModelInfo, finding: str, metrics: Collection[str]) -> list[list[str]]:
    """Return a row for each test site, from the run that the model file still lies in."""
    runs = [folder.parent for folder in model.parents if folder.name in ("models", "sites")]
    path = next((run / "metrics.csv" for run in runs if (run / "metrics.csv").is_file()), None)
    if path is None:
        return []
    try:
        table = read_csv(path)
    except ValueError:
        return []
    if not set(table) >= _COLUMNS:
        return []
    name = f"local:{info.site}" if info.kind == "local" else info.kind
    table = table[(table["arm"] == info.arm) & (table["model"] == name) & (table["fold"] == str(info.fold))]
    if finding:
        table = table[table["finding"] == finding] if "finding" in table else table[:0]
    if info.kind == "personalized":
        # The other sites' rows are about their own personalized models.
        table = table[table["site"] == info.site]
    rows = []
    for site, figures in table[table["metric"].isin(list(metrics))].groupby("site", sort=False):
        cells = {
            row.metric: _figure(row.value, row.ci_low, row.ci_high, row.note) for row in figures.itertuples()
        }
        images = max(figures["n"], key=lambda n: float(n or 0))
        rows.append([str(site), images, *(cells.get(metric, "") for metric in metrics)])
    return rows


def _figure(value: str, low: str, high: str, note: str) -> str:
    if not value:
        return note.partition(":")[0]
    ends = f"{float(low):.3f} to {float(high):.3f}" if low and high else "no interval"
    if note.startswith("unreliable"):
        ends += ", unreliable"
    return f"{float(value):.3f} ({ends})"
