"""Labels or patients from the names of folders."""

import re
from typing import Literal

from site_data_prep.errors import PrepError
from site_data_prep.labels.entries import Labelling
from site_data_prep.labels.visits import is_only_a_visit
from site_data_prep.questions import Question
from site_data_prep.sheets.eyes import as_eye

Folders = Literal["labels", "patients", "outer-patients", "inner-patients", "ignore"]
_SPLIT_FOLDER = re.compile(
    r"([a-z]\. )?(train|test|val|valid|validation)(ing)?([ _](set|images))?", re.IGNORECASE
)
_FFHQ_FOLDER = re.compile(r"\d\d000")
_MOST_CLASS_FOLDERS = 20


def _folder_names(sources: list[str], asked: bool) -> list[str]:
    """Return each source's folder at the first level that differs. Unasked, one folder means nothing."""
    paths = [[part for part in s.split("/")[:-1] if not _SPLIT_FOLDER.fullmatch(part)] for s in sources]
    depth = max(map(len, paths), default=0)
    levels = ([path[level].strip() if level < len(path) else "" for path in paths] for level in range(depth))
    last = [path[-1] if path and asked else "" for path in paths]
    return next((level for level in levels if len(set(level)) > 1), last)


def patient_folders(sources: list[str], folders: str | None) -> dict[str, str]:
    """Return each source's patient, if the option `folders` says that the folders are patients.

    Levels that name a day, a visit or an eye are passed over.
    """
    if not (folders and folders.endswith("patients")):
        return {}
    paths = [source.split("/")[:-1] for source in sources]
    levels = range(max(map(len, paths), default=0))
    passed = {
        depth
        for depth in levels
        if all(_names_no_patient(path[depth], len(levels) > 1) for path in paths if depth < len(path))
    }
    paths = [[part.strip() for depth, part in enumerate(path) if depth not in passed] for path in paths]
    inner = [
        next((part for part in reversed(path) if not _names_no_patient(part, True)), "") for path in paths
    ]
    outer = _folder_names(["/".join([*path, ""]) for path in paths], asked=True)
    for source, one, other in zip(sources, outer, inner, strict=True):
        # A word above a number is rather a session, a room or a class than a patient.
        if folders == "patients" and other != one and not re.search(r"\d", one) and re.search(r"\d", other):
            cause = f"The patient of {source} may be '{one}' or '{other}'."
            typed = (
                "For the first, give --folders outer-patients, and for the second --folders inner-patients."
            )
            raise PrepError(Question(cause, "folders", typed, "Choose the outer or the inner folders."))
    return dict(zip(sources, inner if folders == "inner-patients" else outer, strict=True))


def _names_no_patient(folder: str, among_levels: bool) -> bool:
    if as_eye(folder) in ("L", "R") and (among_levels or len(folder) > 1):
        return True
    # Alone, eight digits are as likely an id as a day.
    return is_only_a_visit(folder) and (among_levels or not folder.isdecimal())


def label_by_folders(result: Labelling, asked: bool) -> None:
    names = _folder_names([entry.source for entry in result.entries], asked)
    if not asked:
        distinct = set(names) - {""}
        if len(distinct) < 2 or all(map(_FFHQ_FOLDER.fullmatch, distinct)):
            return
        if len(distinct) > _MOST_CLASS_FOLDERS:
            cause = (
                f"The photographs lie in {len(distinct)} folders, such as '{min(distinct)}': too many to "
                "take for classes."
            )
            typed = "Say what they are with --folders labels, --folders patients or --folders ignore."
            raise PrepError(Question(cause, "folders", typed, "Choose what they are."))
        cause = "The folders' names were taken as labels. If they are not,"
        result.notes.append(Question(cause, "folders", "use --folders.", "choose what they are."))
    for entry, name in zip(result.entries, names, strict=True):
        entry.label = name
