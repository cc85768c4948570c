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


def read_folders(result: Labelling, meaning: Folders | None) -> None:
    """The first level of folders in which the photographs differ gives their labels or patients."""
    paths = [
        [folder for folder in entry.source.split("/")[:-1] if not _SPLIT_FOLDER.fullmatch(folder)]
        for entry in result.entries
    ]
    depth = max(map(len, paths), default=0)
    levels = ([path[level].strip() if level < len(path) else "" for path in paths] for level in range(depth))
    names = next((level for level in levels if len(set(level)) > 1), None)
    if names is None and meaning:
        names = [path[-1] if path else "" for path in paths]
    distinct = set(names or ()) - {""}
    if names is None or (not meaning and (len(distinct) < 2 or all(map(_FFHQ_FOLDER.fullmatch, distinct)))):
        return
    if not meaning and len(distinct) > _MOST_CLASS_FOLDERS:
        raise PrepError(
            f"The photographs lie in {len(distinct)} folders, such as '{min(distinct)}': too many to take "
            "for classes. Say what they are with --folders labels, --folders patients or --folders ignore."
        )
    for entry, name in zip(result.entries, names, strict=True):
        if meaning == "patients":
            entry.patient = entry.patient or name
        else:
            entry.label = name
    if not meaning:
        result.notes.append("The folders' names were taken as labels. If they are not, use --folders.")
