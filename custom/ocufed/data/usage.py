"""Which of a site's images a run had, so that a patient who withdraws can be told. It stays at the site."""

from pathlib import Path

from pydantic import BaseModel

from ocufed.data.site import SiteData
from site_data_prep.files import write_atomically

USAGE_FILE = "used.json"


class Usage(BaseModel):
    study: str
    arms: list[str]
    external: bool
    images: list[str]
    """Their names in the site, which are hashes."""


def record_use(folder: Path, data: SiteData) -> None:
    images = [Path(path).name for path in data.rows["path"]]
    usage = Usage(study=data.study.name, arms=list(data.study.arms), external=data.external, images=images)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / USAGE_FILE, usage.model_dump_json().encode())
