"""Labels or patients from the names of folders."""

import re
from typing import Literal

from site_data_prep.errors import PrepError
from site_data_prep.labels.entries import Labelling

Folders = Literal["labels", "patients", "ignore"]
_SPLIT_FOLDER = re.compile(
    r"([a-z]\. )?(train|test|val|valid|validation)(ing)?([ _](set|images))?", re.IGNORECASE
)
_FFHQ_FOLDER = re.compile(r"\d\d000")
_MOST_CLASS_FOLDERS = 20


def _folder_names(sources: list[str], asked: bool) -> list[str]:
    """The first level of folders in which the photographs differ. Unasked, a single folder means nothing."""
    paths = [[part for part in s.split("/")[:-1] if not _SPLIT_FOLDER.fullmatch(part)] for s in sources]
    depth = max(map(len, paths), default=0)
    levels = ([path[level].strip() if level < len(path) else "" for path in paths] for level in range(depth))
    last = [path[-1] if path and asked else "" for path in paths]
    return next((level for level in levels if len(set(level)) > 1), last)


def patient_folders(sources: list[str]) -> dict[str, str]:
    return dict(zip(sources, _folder_names(sources, asked=True), strict=True))


def label_by_folders(result: Labelling, asked: bool) -> None:
    names = _folder_names([entry.source for entry in result.entries], asked)
    if not asked:
        distinct = set(names) - {""}
        if len(distinct) < 2 or all(map(_FFHQ_FOLDER.fullmatch, distinct)):
            return
        if len(distinct) > _MOST_CLASS_FOLDERS:
            raise PrepError(
                f"The photographs lie in {len(distinct)} folders, such as '{min(distinct)}': too many to "
                "take for classes. Say what they are with --folders labels, --folders patients or "
                "--folders ignore."
            )
        result.notes.append("The folders' names were taken as labels. If they are not, use --folders.")
    for entry, name in zip(result.entries, names, strict=True):
        entry.label = name
