"""The first task: the site checks itself against the study, and describes itself in counts."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from ocufed.data.site import NO_CLASS, SiteData
from ocufed.data.usage import record_use
from ocufed.messages import Message, Refusal, TaskConfig
from ocufed.site.context import Site
from ocufed.study.checks import public_sets, site_problems
from ocufed.study.records import SiteDescription
from ocufed.study.schema import Study
from ocufed.training.checkpoints import write_durably
from ocufed.updates.weighting import Arrays

_DIGESTS = "data.json"


def describe(site: Site, config: TaskConfig, tensors: dict[str, Arrays]) -> Message:
    study, settings = site.study, site.settings
    # `ocufed simulate` has just run the same checks.
    if not settings.simulation:
        found = site_problems(study, site.name, settings.folder, settings.public)
        if problems := [(cause, problem) for cause, problem in found if not problem.warning]:
            raise Refusal(problems[0][0], "\n".join(str(problem) for _, problem in problems))
    data = site.data
    record_use(site.folder, data, settings)
    unlabelled = int((data.labels == "").sum())
    counts = {
        "kept": len(data.rows),
        "excluded": data.info.excluded,
        "unlabelled": unlabelled,
        "outside_scheme": int((data.rows["target"] == NO_CLASS).sum()) - unlabelled,
        "folds": data.sizes(),
    }
    return introduce(site, counts)


def introduce(site: Site, counts: Mapping[str, object]) -> Message:
    settings, info = site.settings, site.data.info
    if changed := what_changed(site.study, site.name, settings.folder, settings.public, site.folder):
        raise Refusal(f"changed_{changed}")
    description = {
        "preprocessing": info.preprocessing,
        "grading_scale": info.grading_scale,
        "has_patient_ids": info.has_patient_ids,
        "min_cell": settings.policy.min_cell,
        "releases_models": site.releases_models,
        "machine": site.device.describe(),
        **counts,
    }
    key = {"key": site.keys.public} if site.keys else {}
    return Message({"description": SiteDescription.model_validate(description), **key})


def what_changed(
    study: Study, site: str, folder: Path, public: Mapping[str, Path], output: Path
) -> str | None:
    """`images`, `labels`, `patients`, `splits` or None. The first call keeps the digests in `output`."""
    data = SiteData(folder, study)
    sets = [data, *(SiteData(public[name], study) for name in public_sets(study, site))]
    now = {
        "images": _digest(Path(path).read_bytes() for each in sets for path in each.rows["path"]),
        "labels": _digest(label.encode() for label in data.labels),
        "patients": _digest(patient.encode() for patient in data.rows["patient"]),
    }
    if data.split_words and site in study.sites:
        now["splits"] = _digest(split.encode() for split in data.split_of_row(0))
    if not (output / _DIGESTS).exists():
        write_durably(output / _DIGESTS, json.dumps(now).encode())
    before = json.loads((output / _DIGESTS).read_bytes())
    return next((part for part in now if now[part] != before.get(part)), None)


def _digest(items: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(hashlib.sha256(item).digest())
    return digest.hexdigest()
