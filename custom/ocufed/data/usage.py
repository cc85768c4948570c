"""Recording that a run, a kit or an adapted model uses a site, so that a withdrawal can follow the patient.

The site folder gets a record of where its images went, and a run's folder one of which images it had. Both
stay at the hospital. A site that cannot be written is still used: the caller gets a warning to show.
"""

import hashlib
import logging
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ocufed.data.site import SiteData
from ocufed.study.policy import SiteSettings
from ocufed.study.privacy import public_sets_of_heads
from site_data_prep import uses
from site_data_prep.files import write_atomically
from site_data_prep.site import read_site

USAGE_FILE = "used.json"
logger = logging.getLogger(__name__)


class Usage(BaseModel):
    """What a run's folder at a site records."""

    study: str
    arms: list[str]
    external: bool
    images: list[str]
    """Their names in the site, which are hashes."""
    identity: str = ""
    """A random word, by which the site knows this run again wherever it is moved."""
    pooled_arms: list[str] = []
    """The arms of a simulation that read this site's images in another site's folder."""


def read_usage(folder: Path) -> Usage | None:
    """Return what a run's folder at a site records, or None if it has no sound record."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return Usage.model_validate_json((folder / USAGE_FILE).read_bytes())
    return None


def record_use(folder: Path, data: SiteData, settings: SiteSettings | None = None) -> None:
    """Record that the run whose folder at this site is `folder` uses `data`.

    With the site's `settings`, the folders that hold its features and its log are recorded too, and the run
    is recorded in the public sets that it learns from.
    """
    study, earlier = data.study, read_usage(folder)
    usage = Usage(
        study=study.name,
        arms=list(study.arms),
        external=data.external,
        images=_names(data.rows["path"]),
        identity=(earlier and earlier.identity) or secrets.token_hex(16),
        pooled_arms=[name for name, arm in study.arms.items() if arm.scope == "pooled"],
    )
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / USAGE_FILE, usage.model_dump_json().encode())

    sites = {data.folder: usage.images}
    for public in _public_sets(folder, data, settings) if settings else ():
        sites.setdefault(public, _names(read_site(public)[1]["image"]))
    places: dict[uses.Kind, Path] = {"run": folder}
    if settings and (shared := _shared_folder(folder, settings)):
        shared.mkdir(parents=True, exist_ok=True)
        places["folder"] = shared
    for site, images in sites.items():
        for kind, place in places.items():
            try:
                uses.record(site, kind, place, identity=usage.identity, study=study.name, images=images)
            except OSError as error:
                logger.warning("%s", _unrecorded(site, kind, error, f"add --results {place}"))


def record_kit(kit: Path, site: Path) -> str | None:
    """Record that a kit runs studies on the site. Return a warning if the site cannot be written."""
    try:
        uses.record(site, "kit", kit)
    except OSError as error:
        return _unrecorded(site, "kit", error, f"add --kit {kit.resolve()}")
    return None


def record_adaptation(model: Path, data: SiteData) -> str | None:
    """Record that the file `model` was adapted to `data`. Return a warning if the site cannot be written."""
    site, identity, images = data.folder, model_identity(model), _names(data.rows["path"])
    try:
        uses.record(site, "model", model, identity=identity, images=images)
    except OSError as error:
        return _unrecorded(site, "model", error, "remember that the model has learned from them")
    return None


def model_identity(model: Path) -> str:
    """Return the SHA-256 of a model's file, by which a site knows the model under any name."""
    with model.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _names(images: Iterable[str]) -> list[str]:
    return [Path(image).name for image in images]


def _public_sets(folder: Path, data: SiteData, settings: SiteSettings) -> list[Path]:
    """Return the folders of the public sets that this site holds and the study learns from."""
    wanted = [arm.pretrain.public for arm in data.study.arms.values() if arm.pretrain and arm.pretrain.public]
    if settings.simulation:
        # Every simulated site is told of every set, and its folder in the run bears its name.
        wanted = [public for public in wanted if public.site == folder.name]
    names = [public.name for public in wanted] + public_sets_of_heads(data.study)
    return [settings.public[name] for name in names if name in settings.public]


def _shared_folder(folder: Path, settings: SiteSettings) -> Path | None:
    """Return the folder outside the run's own in which the site keeps features, if there is one."""
    if settings.simulation is None:
        return settings.output
    features = settings.simulation.features.get(folder.name)
    return None if features is None or features.is_relative_to(folder) else features


def _unrecorded(site: Path, what: str, error: OSError, remedy: str) -> str:
    return (
        f"The site could not record this {what} ({error.strerror}), so `ocufed withdraw` may not know of it "
        f"when another user runs it. Let this user write to {site / uses.USES_FOLDER}, or, when a patient "
        f"withdraws, {remedy}."
    )
