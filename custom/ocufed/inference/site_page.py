"""The page that stays at a site: each model's worst errors, where it looked, and MAE's reconstructions."""

import base64
import io
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from ocufed.data.images import read_image
from ocufed.data.transforms import to_model_size, to_tensor
from ocufed.inference.attention import attention_maps, map_beside_photograph, map_description
from ocufed.inference.decision import about_threshold, predicted_classes, threshold_of
from ocufed.models.encoder import Tokens
from ocufed.models.ensemble import Ensemble, build_ensemble
from ocufed.models.mae import MaskedAutoencoder
from ocufed.models.model_file import FindingInfo, ModelInfo
from ocufed.stored.scores import probability_columns
from ocufed.study.classes import class_title, disease_score
from ocufed.updates.weighting import Arrays
from site_data_prep.files import write_atomically
from site_data_prep.tables import write_csv

ERRORS_A_MODEL = 4
"""The errors that get a picture. Findings share them, and each has at least one."""
_TokensOf = dict[tuple[str, str], dict[int, Tokens]]
"""Tokens by backbone and image. They are kept, since arms often err on the same photographs."""


@dataclass(frozen=True)
class Entry:
    members: Callable[[], list[Arrays]]
    """Loads their weights."""
    info: ModelInfo
    tables: Mapping[str, pd.DataFrame]
    """For each finding that the site labels, a row for each test image with that label.

    The columns are `image` (its path), `source`, `patient`, `label`, `target`, `p_0`, `p_1`, ...
    """
    backbone: str | None = None
    """Names a frozen backbone that other entries may have too."""


@dataclass(frozen=True)
class _Section:
    info: ModelInfo
    finding: FindingInfo
    images: int
    errors: pd.DataFrame
    """The most confident errors first, in the columns of `errors.csv`."""
    maps: str
    pictures: list[str]
    """The pictures of the first errors, as `data:` addresses."""


def write_site_page(out: Path, entries: Sequence[Entry], reconstructions: Sequence[Path], site: str) -> None:
    """Write a self-contained page, and its models' errors as CSV. Both name patients, so they stay here."""
    tokens: _TokensOf = defaultdict(dict)
    sections, listing = [], out.with_suffix(".csv")
    for entry in entries:
        ensemble = build_ensemble(entry.members(), entry.info)
        sections += [_section(entry, name, ensemble, tokens) for name in entry.tables]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = environment.from_string((files(__package__) / "site_page.html").read_text("utf-8")).render(
        site=site,
        sections=sections,
        listing=listing.name,
        about_threshold=about_threshold,
        class_title=class_title,
        reconstructions=[(path.stem, _address(path.read_bytes(), "png")) for path in reconstructions],
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    if sections:
        write_csv(listing, pd.concat([section.errors for section in sections]))
    write_atomically(out, page.encode("utf-8", "backslashreplace"))


@torch.no_grad()
def draw_reconstructions(network: nn.Module, images: np.ndarray, mask_ratio: float, out: Path) -> None:
    """Write a PNG with a column for each of `images`, uint8 (N, size, size, 3): whole, masked and rebuilt."""
    assert isinstance(network, MaskedAutoencoder)
    inputs = to_tensor(images, network.encoder.mean.device)
    # The same masks for every model, and no effect on the training's random numbers.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        hidden = network.mask(inputs, mask_ratio)
    training = network.training
    rows = torch.stack([inputs, *network.eval().rebuild(inputs, hidden)])
    network.train(training)
    framed = nn.functional.pad(rows, (2, 2, 2, 2), value=1)
    sheet = framed.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, _encoded((255 * sheet).round().byte().cpu().numpy(), "png"))


def _section(entry: Entry, name: str, ensemble: Ensemble, tokens: _TokensOf) -> _Section:
    """Return the errors of one model on one finding."""
    info, finding, table = entry.info, entry.info.by_name[name], entry.tables[name]
    probabilities = table[probability_columns(len(finding.classes))].to_numpy(float)
    targets = table["target"].to_numpy(int)
    table = table.assign(
        target=targets,
        answer=predicted_classes(probabilities, finding),
        probability=probabilities[np.arange(len(targets)), targets],
        score=disease_score(probabilities, finding.positive),
    )
    wrong = table[table["answer"] != targets].sort_values("probability", kind="stable")
    # The classes take turns, so that a site's many false alarms do not crowd out its few missed cases.
    wrong = wrong.iloc[wrong.groupby("target").cumcount().to_numpy().argsort(kind="stable")]
    pictures = []
    for row in wrong.head(max(ERRORS_A_MODEL // len(entry.tables), 1)).itertuples():
        photograph = read_image(str(row.image))
        inputs = to_tensor(to_model_size(photograph, info.model.size)[None])
        known = tokens[entry.backbone, str(row.image)] if entry.backbone else None
        (heat,) = attention_maps(ensemble, inputs, info.rows[name].start + torch.tensor([row.answer]), known)
        pictures.append(_address(_encoded(map_beside_photograph(photograph, heat), "jpeg"), "jpeg"))
    names = np.array(finding.classes)
    errors = pd.DataFrame(
        {
            "arm": info.arm,
            "model": info.kind,
            **({"finding": name} if name else {}),
            "image": wrong["source"],
            "patient": wrong["patient"],
            "label": wrong["label"],
            "class": names[wrong["target"]],
            "prediction": names[wrong["answer"]],
            "score": wrong["score"],
            "threshold": threshold_of(finding) if finding.positive else np.nan,
            "p_class": wrong["probability"],
        }
    )
    return _Section(info, finding, len(table), errors, map_description(ensemble), pictures)


def _encoded(pixels: np.ndarray, kind: str) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, quality=85)
    return buffer.getvalue()


def _address(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
