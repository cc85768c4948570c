"""Digests of a site's data, by which a run notices that the data changed after it began."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from ocufed.checks.site import public_sets_read
from ocufed.data.site import SiteData
from ocufed.stored.checkpoints import write_durably
from ocufed.stored.runs import DIGESTS_FILE
from ocufed.study.policy import Policy
from ocufed.study.schema import Study


def what_changed(
    study: Study,
    site: str,
    folder: Path,
    public: Mapping[str, Path],
    output: Path,
    policy: Policy | None = None,
) -> str | None:
    """Return which of `images`, `labels`, `patients` and `splits` changed since the first call, or None.

    The first call keeps the digests in `output`.
    """
    data = SiteData(folder, study, policy=policy)
    sets = [data, *(SiteData(public[name], study) for name in public_sets_read(study, site, public))]
    now = {
        "images": _digest(Path(path).read_bytes() for each in sets for path in each.rows["path"]),
        "labels": _digest(label.encode() for each in data.by_finding.values() for label in each.labels),
        "patients": _digest(patient.encode() for patient in data.rows["patient"]),
    }
    if data.split_words and site in study.sites:
        now["splits"] = _digest(split.encode() for split in data.split_of_row(0))
    if not (output / DIGESTS_FILE).exists():
        write_durably(output / DIGESTS_FILE, json.dumps(now).encode())
    before = json.loads((output / DIGESTS_FILE).read_bytes())
    return next((part for part in now if now[part] != before.get(part)), None)


def _digest(items: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(hashlib.sha256(item).digest())
    return digest.hexdigest()
