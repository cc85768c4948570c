"""What a file's name, folders and tags say about whose eye it shows."""

import difflib
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ocufed.inference.screening.options import PatientOptions
from site_data_prep.labels.dicom_tags import PatientTags, patient_tags
from site_data_prep.labels.folders import patient_folders
from site_data_prep.labels.meaning import says_nothing
from site_data_prep.labels.name_pattern import NamePattern, original_stem
from site_data_prep.labels.patient_ids import identities_in_tags, names_that_fit, usable_id
from site_data_prep.labels.photograph_visits import without_id
from site_data_prep.listing import is_hidden
from site_data_prep.sheets.eyes import as_eye, eye_in, eye_of_group

# What Windows, macOS and browsers add to the name of a second file.
_COPY_MARK = re.compile(
    r"^copy (\(\d+\) )?of |( ?\(\d+\)|( - |[ _])(cop(y|ie|ia)|kopie)( \d+)?)+$", re.IGNORECASE
)


@dataclass(frozen=True)
class Clues:
    """The ids of one file, each empty where that source gives none."""

    # From `--name-pattern`, the patient's folder, DICOM's PatientID, and a usual name such as `12_left`.
    by_pattern: str = ""
    by_folder: str = ""
    by_tag: str = ""
    by_usual_name: str = ""
    # From a name that nearly fits, such as `12_left (2)` or `12_lfet`.
    by_guess: str = ""
    # Every eye that the pattern or the tags state: L, R, or a code of the clinic's own.
    eyes: frozenset[str] = frozenset()
    # False for a DICOM file that holds a scan or a report.
    is_photograph: bool = True

    @property
    def patient(self) -> str:
        return self.by_pattern or self.by_folder or self.by_tag or self.by_usual_name

    @property
    def in_name(self) -> str:
        return self.by_pattern or self.by_usual_name

    @property
    def from_name(self) -> bool:
        return bool(self.by_pattern or (self.by_usual_name and not (self.by_folder or self.by_tag)))


def read_clues(root: Path, sources: list[str], options: PatientOptions, notes: list[str]) -> dict[str, Clues]:
    """Return the clues of each file under `root`."""
    if options.name_pattern:
        names_that_fit(sources, options.name_pattern, notes)
    in_folder = patient_folders(sources, options.folders)
    tags = {source: found for source in sources if (found := patient_tags(root / source))}
    tagged, shared = identities_in_tags(tags), _ids_of_several_people(tags)
    notes += [
        f"DICOM's PatientID '{each}' belongs to several people, and was taken for no id." for each in shared
    ]
    names, clues = NameReader(options.name_pattern), {}
    for source in sources:
        named, (by_tag, tagged_eye) = names.read(source), tagged.get(source, ("", ""))
        clues[source] = Clues(
            by_pattern=named.by_pattern,
            by_folder=usable_id(in_folder.get(source, "")),
            by_tag="" if by_tag in shared else usable_id(by_tag),
            by_usual_name=named.by_usual_name,
            by_guess=named.by_guess,
            eyes=named.eyes | stated_eyes(tagged_eye),
            is_photograph=source not in tags or tags[source].is_photograph,
        )
    return clues


def folders_without_files(root: Path, clues: dict[str, Clues]) -> list[str]:
    """Return the names of the folders that stand beside patients' folders, and hold no photograph."""
    parents: set[Path] = set()
    used: set[Path] = set()
    for source, found in clues.items():
        if found.by_folder:
            parts = [part.strip() for part in source.split("/")[:-1]]
            depth = next((at for at, part in enumerate(parts) if usable_id(part) == found.by_folder), 0)
            parents.add(root.joinpath(*source.split("/")[:depth]))
        used.update((root / source).parents)
    beside = (path for parent in sorted(parents) for path in sorted(parent.iterdir()) if path.is_dir())
    return [usable_id(path.name) for path in beside if path not in used and not is_hidden(path, root)]


def _ids_of_several_people(tags: dict[str, PatientTags]) -> list[str]:
    """Return the ids whose files differ in the patient's name or date of birth."""
    details = defaultdict(set)
    for source, (patient, _) in identities_in_tags(tags).items():
        for kind, detail in enumerate(tags[source].person):
            if patient and detail:
                details[patient, kind].add(detail)
    return sorted({patient for (patient, _), found in details.items() if len(found) > 1})


class NameReader:
    """Reads ids and eyes from the names of files, which need not exist."""

    def __init__(self, pattern: str | None) -> None:
        self._given = bool(pattern)
        self._pattern = NamePattern(pattern)

    def read(self, source: str) -> Clues:
        name = _stem(source)
        first_name = _COPY_MARK.sub("", name)
        # A second file of one name may be the same eye again, or the next patient's under a stale id.
        if first_name == name and (fields := self._pattern.fields(name)):
            patient, eyes = usable_id(fields.get("patient", "")), stated_eyes(fields.get("eye", ""))
            return (
                Clues(by_pattern=patient, eyes=eyes)
                if self._given
                else Clues(by_usual_name=patient, eyes=eyes)
            )
        mended = re.sub(r"[^\W\d_]{3,}", _nearest_eye_word, first_name)
        # The name without each of its endings, and with a separator before the eye.
        ends = [match.end() for match in re.finditer(r"[^\W\d_]+|\d+", mended)]
        beginnings = (mended[:end] for end in reversed(ends))
        for attempt in (first_name, *beginnings, re.sub(r"(?<=\d)[\W_]*(?=[^\W\d_])", "_", mended)):
            if fields := self._pattern.fields(attempt):
                return Clues(by_guess=usable_id(fields.get("patient", "")))
        return Clues()


def _stem(source: str) -> str:
    """Return the name without its folders and its extension, which may be of no known format."""
    return re.sub(
        r"\.[a-z][a-z\d]{1,4}$", _unless_an_eye, original_stem(source.replace("\\", "/")), flags=re.I
    )


def _unless_an_eye(ending: re.Match[str]) -> str:
    return ending[0] if as_eye(ending[0][1:]) in ("L", "R") else ""


def _nearest_eye_word(word: re.Match[str]) -> str:
    return next(iter(difflib.get_close_matches(word[0].casefold(), ("left", "right"), 1, 0.7)), word[0])


def stated_eyes(cell: str) -> frozenset[str]:
    """Return the eye that a cell or a field states, as a set that is empty if it states none."""
    if says_nothing(cell) or not as_eye(cell):
        return frozenset()
    return frozenset({eye_in(cell) or cell.casefold()})


def eyes_in_path(source: str, patient: str) -> frozenset[str]:
    """Return the eyes that words in a file's name and folders speak of, its patient's id aside."""
    *folders, name = (without_id(part, patient) for part in source.replace("\\", "/").split("/"))
    return frozenset({eye_in(_stem(name)), *map(eye_of_group, folders)}) - {""}
