"""The app's home folder: the sites and models that it knows, and where its own records lie."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.stored.versioned import Versioned
from site_data_prep import uses
from site_data_prep.digests import exact_digest
from site_data_prep.site import INFO_FILE, UNFINISHED_FILE

# What the app first offers to screen, if the home has this folder, and the folder this sheet.
DAY_FOLDER, DAY_SHEET = "today", "patients.csv"
_RECORDS_FOLDER = "app"
_SITES_FOLDER = "sites"
# Directly in the home, or one folder down, as in sites/NAME and the demo's prepared/NAME.
_SITE_PATTERNS = [f"{depth}/{name}" for depth in ("*", "*/*") for name in (INFO_FILE, UNFINISHED_FILE)]
# Models that were put into the home, and the final global models of its runs.
_MODEL_PATTERNS = [
    "*.safetensors",
    "models/*.safetensors",
    "*/models/*/final.safetensors",
    "runs/*/models/*/final.safetensors",
]


@dataclass(frozen=True)
class Place:
    """A site's folder or a model's file that the home knows."""

    path: Path
    name: str

    @property
    def key(self) -> str:
        """What stands for the place in an address, so that no request names a path."""
        return exact_digest(str(self.path))[:16]


class _Added(Versioned):
    """The sites and models that lie elsewhere, and that the user has chosen."""

    sites: list[Path] = []
    models: list[Path] = []


class Home:
    """A folder of sites, models and runs. The app keeps its own records in its subfolder `app`."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.records = self.path / _RECORDS_FOLDER
        self._added_file = self.records / "home.json"
        self._adding = threading.Lock()

    def exists(self) -> bool:
        """Whether the app has ever used this folder as its home."""
        return self._added_file.is_file()

    def create(self) -> None:
        """Make the folder a home, unless it is one. Only this user may read its records."""
        if (self.path / INFO_FILE).exists():
            raise OcufedError(f"{self.path} is a site. Give --home the folder that holds it, or a new one.")
        self.records.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.exists():
            _Added().write(self._added_file)

    def folder(self, name: str) -> Path:
        """Return the folder for one kind of record, which is made if it is missing."""
        (self.records / name).mkdir(exist_ok=True)
        return self.records / name

    def sites(self) -> list[Place]:
        """Return the sites in the home, finished or not, and those that were added and are still there."""
        inside = [file.parent for pattern in _SITE_PATTERNS for file in self.path.glob(pattern)]
        paths = {path.resolve() for path in [*inside, *self._added().sites] if path.is_dir()}
        return sorted((Place(path, path.name) for path in paths), key=_by_name)

    def models(self) -> list[Place]:
        """Return the model files in the home, and those that were added and are still there."""
        inside = [file for pattern in _MODEL_PATTERNS for file in self.path.glob(pattern)]
        paths = {path.resolve() for path in [*inside, *self._added().models] if path.is_file()}
        return sorted((Place(path, self._short(path)) for path in paths), key=_by_name)

    def new_site(self, name: str) -> Place:
        """Return the place for a site of this name in the home. Nothing is made."""
        return Place((self.path / _SITES_FOLDER / name).resolve(), name)

    def add_site(self, folder: Path) -> Place:
        """Remember a site wherever it lies, and return its place."""
        folder = folder.resolve()
        self._add("sites", folder)
        # By this record, a withdrawal on the command line finds the home's screenings.
        if (folder / INFO_FILE).is_file():
            with suppress(OSError):
                uses.record(folder, "home", self.path)
        return Place(folder, folder.name)

    def add_model(self, file: Path) -> Place:
        """Remember a model wherever it lies, and return its place."""
        file = file.resolve()
        self._add("models", file)
        return Place(file, self._short(file))

    def _add(self, kind: str, path: Path) -> None:
        with self._adding:
            added = self._added()
            if path not in getattr(added, kind):
                getattr(added, kind).append(path)
                added.write(self._added_file)

    def _added(self) -> _Added:
        return _Added.read(self._added_file)

    def _short(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix() if path.is_relative_to(self.path) else str(path)


def _by_name(place: Place) -> tuple[str, Path]:
    return place.name.casefold(), place.path
