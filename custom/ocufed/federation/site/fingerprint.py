"""Noticing that a site's data changed between a study's start and its resumption."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from ocufed.data.site import SiteData
from ocufed.federation.site.readiness import public_sets
from ocufed.study.schema import Study
from ocufed.training.checkpoints import write_durably

_FILE = "data.json"


def _digest(items: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(hashlib.sha256(item).digest())
    return digest.hexdigest()


def what_changed(
    study: Study, site: str, folder: Path, public: Mapping[str, Path], output: Path
) -> str | None:
    """`images`, `labels`, `patients` or None. The first call keeps the digests in `output`, at the site."""
    data = SiteData(folder, study)
    sets = [data, *(SiteData(public[name], study) for name in public_sets(study, site))]
    now = {
        "images": _digest(Path(path).read_bytes() for each in sets for path in each.rows["path"]),
        "labels": _digest(label.encode() for label in data.labels),
        "patients": _digest(patient.encode() for patient in data.rows["patient"]),
    }
    if not (output / _FILE).exists():
        write_durably(output / _FILE, json.dumps(now).encode())
    before = json.loads((output / _FILE).read_bytes())
    return next((part for part in now if now[part] != before[part]), None)
