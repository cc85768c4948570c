"""Stand-ins for a run's folder at a site: the product's own record of use, and files like a study's."""

import hashlib

from ocufed.data.site import SiteData
from ocufed.data.usage import record_use
from ocufed.study.schema import Study
from prep.commands import rows
from small_sites import STUDY


def run_on(site, folder, settings=None, features=None, **study):
    """Return `folder`, with a row of scores and a file of features for each image, and a page."""
    record_use(folder, SiteData(site, Study.model_validate(STUDY | study)), settings)
    manifest, features = rows(site / "manifest.csv"), features or folder / "features"
    for each in (folder / "scores/fedavg", features):
        each.mkdir(parents=True, exist_ok=True)
    lines = [f"{row['patient']},{row['source']},0.5" for row in manifest]
    (folder / "scores/fedavg/global-fold-0.csv").write_text("\n".join(["patient,source,p_1", *lines]))
    (folder / "errors.html").write_text(" ".join(lines))
    for row in manifest:
        (features / f"{hashlib.sha256((site / row['image']).read_bytes()).hexdigest()}.safetensors").touch()
    return folder


def scored(folder):
    """Return the sources that have a row of scores."""
    return [row["source"] for row in rows(folder / "scores/fedavg/global-fold-0.csv")]


def contents(folder, but=()):
    """Return every file's bytes by its path."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in but)
    return {path: path.read_bytes() for path in files}
