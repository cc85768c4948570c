"""Finding the photograph that a name typed into a sheet means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from site_data_prep.formats.recognition import PHOTOGRAPH_SUFFIXES

# The longest first, so that .jpeg is not read as .jpe.
EXTENSIONS = (
    f"(?:{'|'.join(map(re.escape, sorted(PHOTOGRAPH_SUFFIXES, key=lambda each: (-len(each), each))))})"
)
_EXTENSION = re.compile(rf"{EXTENSIONS}$", re.IGNORECASE)
_ABSOLUTE = re.compile(r"[a-zA-Z]+:|[\\/]")
# Label Studio and other tools put a random prefix before the name of each file that is uploaded.
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}[-_]|-)")


class Found(NamedTuple):
    sources: list[str]
    # The name has another extension, folder or number of zeros, so a row that fits better takes precedence.
    loosely: bool = False


def _parts(name: str) -> list[str]:
    text = unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
    return [part.strip() for part in text.split("/") if part.strip() not in ("", ".")]


def stem(name: str) -> str:
    return _EXTENSION.sub("", name).strip()


def _number(name: str) -> str:
    """Excel turns the name 007 into 7, and other programs turn 7 into 7.0."""
    digits = re.fullmatch(r"0*(\d+?)(\.0+)?", stem(name))
    return digits[1] if digits else stem(name)


def _before_upload(typed: str) -> str:
    """Return the name that a file had before a labelling tool gave it an address and a prefix."""
    name = unquote(typed.partition("?")[0] if "://" in typed else typed)
    folder, slash, name = name.rpartition("/")
    # Eight digits alone are as often a date or an id, unless they stand in the tool's own folder.
    if (prefix := _UPLOAD_PREFIX.match(name)) and ("upload" in folder or re.search("[a-f]", prefix[0])):
        return name[prefix.end() :]
    return folder + slash + name


class FileNames:
    """An index of the photographs' paths, relative to a folder named `root`."""

    def __init__(self, sources: Iterable[str], root: str) -> None:
        self.sources = list(sources)
        self._sources = set(self.sources)
        # For a name as it is, without extension, and without zeros: every ending of each path.
        self._endings: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(3)]
        for source in sorted(self._sources):
            *folders, name = _parts(f"{root}/{source}")
            for endings, form in zip(self._endings, (name, stem(name), _number(name)), strict=True):
                for start in range(len(folders) + 1):
                    endings["/".join([*folders[start:], form])].append(source)

    def find(self, typed: str) -> Found:
        """Return no source, the one meant, or several where the name is ambiguous."""
        found = self._find(typed)
        if not found.sources and (original := _before_upload(typed)) != typed:
            return Found(self._find(original).sources, loosely=True)
        return found

    def _find(self, typed: str) -> Found:
        if typed in self._sources:
            return Found([typed])
        if not (parts := _parts(typed)):
            return Found([])
        *folders, name = parts
        attempts = [(0, name, False), (1, name, False), (1, stem(name), True), (2, _number(name), True)]
        for index, form, loosely in attempts:
            for start in range(len(folders) + 1):
                sources = self._endings[index].get("/".join([*folders[start:], form]), [])
                kept = len(folders) - start
                # Leading folders may be those above ours. A file in some other subfolder is not meant.
                whole = [source for source in sources if source.count("/") <= kept]
                if whole or (sources and (start == 0 or _ABSOLUTE.match(typed))):
                    best = whole or sources
                    return Found(best, loosely or (start > 0 and best[0].count("/") >= kept))
        return Found([])
