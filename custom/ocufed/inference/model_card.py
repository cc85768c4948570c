"""The model card (Mitchell et al. 2019) of an exported model, in Markdown."""

import hashlib
import re
from importlib.resources import files
from pathlib import Path

import jinja2

from ocufed.inference.decision import threshold_of
from ocufed.models.model_file import ModelInfo
from site_data_prep.tables import read_csv

METRICS = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity", "accuracy": "Accuracy"}
_COLUMNS = {"arm", "model", "site", "fold", "metric", "value", "ci_low", "ci_high", "n"}


def model_card(model: Path, info: ModelInfo, members: int, onnx: Path, difference: float) -> str:
    """`difference` is the largest between the probabilities of the ONNX file and of PyTorch."""
    with onnx.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["text"] = _as_text
    return environment.from_string((files(__package__) / "model_card.md.j2").read_text("utf-8")).render(
        info=info,
        members=members,
        threshold=threshold_of(info),
        onnx=onnx.name,
        checksum=checksum,
        difference=difference,
        metrics=METRICS.values(),
        results=_results(model.resolve(), info),
    )


def _as_text(value: object) -> str:
    """A user's words, so that no Markdown or HTML in them takes effect. `_` inside a word has none."""
    return re.sub(r"[\\`*\[\]<>|#&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split()))


def _results(model: Path, info: ModelInfo) -> list[list[str]]:
    """A row for each test site, from the run that the model file still lies in."""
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
    if info.kind == "personalized":
        # The other sites' rows are about their own personalized models.
        table = table[table["site"] == info.site]
    rows = []
    for site, figures in table[table["metric"].isin(METRICS)].groupby("site", sort=False):
        cells = {row.metric: _figure(row.value, row.ci_low, row.ci_high) for row in figures.itertuples()}
        images = max(figures["n"], key=lambda n: float(n or 0))
        rows.append([str(site), images, *(cells.get(metric, "") for metric in METRICS)])
    return rows


def _figure(value: str, low: str, high: str) -> str:
    if not value:
        return "undefined"
    return f"{float(value):.3f}" + (f" ({float(low):.3f} to {float(high):.3f})" if low and high else "")
