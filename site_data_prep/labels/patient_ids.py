"""Whose each photograph is, and one test of ids wherever they come from."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from site_data_prep.errors import PrepError
from site_data_prep.labels.dicom_tags import PatientTags, patient_tags
from site_data_prep.labels.entries import Entry, Identity
from site_data_prep.labels.folders import Folders, patient_folders
from site_data_prep.labels.meaning import says_nothing, whole
from site_data_prep.labels.name_pattern import about_pattern, read_names

_DUMMY = re.compile(
    r"anon(ym\w*)?([\W_]*(id|patient))?|de[\W_]?id(entified)?|removed|redacted|dummy|default|none|nil|empty"
    r"|(no|patient)[\W_]?id|patient|tbd|tbc|x{3,}|ditto|dito|idem|do\.|same( as above)?",
    re.IGNORECASE,
)
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


def usable_id(cell: str) -> str:
    """Return the id in a cell, or "" if it holds none: all whose id is "unknown" are not one patient."""
    if says_nothing(cell) or _DUMMY.fullmatch(cell) or _ROUNDED.fullmatch(cell):
        return ""
    # 1,000 is not patient 1.
    return cell if cell.endswith((",000", ".000")) else whole(cell)


def id_key(patient: str) -> str:
    """Return one text for the spellings of an id that differ in case, spaces or a leading #."""
    return " ".join(unicodedata.normalize("NFC", patient).casefold().split()).removeprefix("#").strip()


def identify(
    images: Path, sources: list[str], pattern: str | None, folders: Folders | None, notes: list[str]
) -> dict[str, Identity]:
    """Return what is known without the sheet: from the file's name, else its folder, else its DICOM tags."""
    named = names_that_fit(sources, pattern, notes) if pattern else {}
    in_folder = patient_folders(sources, folders)
    tagged = identities_in_tags(
        {source: found for source in sources if (found := patient_tags(images / source))}
    )
    tags = Counter(each.patient for each in tagged.values() if each.patient)
    # An anonymizer may write any word for everybody, and one patient makes no site.
    for_all = len(tags) == 1 and tags.total() > 2
    if dummy := next((tag for tag in tags if for_all or not usable_id(tag)), None):
        notes.append(f"DICOM's PatientID '{dummy}', in {tags[dummy]:,} files, was taken for no id.")
    identities = {}
    for source in sources:
        name, tag = named.get(source, Identity()), tagged.get(source, Identity())
        ids = (name.patient, in_folder.get(source, ""), "" if for_all else tag.patient)
        identities[source] = Identity(next(filter(usable_id, ids), ""), name.eye or tag.eye)
    return identities


def names_that_fit(sources: list[str], pattern: str, notes: list[str]) -> dict[str, Identity]:
    """Return what the user's pattern reads from the names. One that fits no name is refused."""
    named = read_names(sources, pattern)
    if unfitting := [source for source in sources if source not in named]:
        problem = f"does not fit {len(unfitting):,} of the file names, such as {unfitting[0]}."
        if not named:
            raise PrepError(about_pattern(pattern, f"{problem} It must match the whole name; * is anything."))
        notes.append(about_pattern(pattern, problem))
    return named


def identities_in_tags(tags: Mapping[str, PatientTags]) -> dict[str, Identity]:
    """Return the patient and the eye of each DICOM file.

    An id is unique only within its issuer, so one that two issuers gave out is written "7 (EAST)".
    """
    issuers: dict[str, set[str]] = defaultdict(set)
    for each in tags.values():
        issuers[each.patient].update(filter(None, [each.issuer]))
    identities = {}
    for source, each in tags.items():
        shared = each.issuer and len(issuers[each.patient]) > 1 and usable_id(each.patient)
        identities[source] = Identity(f"{each.patient} ({each.issuer})" if shared else each.patient, each.eye)
    return identities


def unusable_ids(
    cells: Counter[str], consequence: str = "Each counts as a patient of its own. "
) -> list[str]:
    """Return notes on the cells of a patient column that hold no id, given with their counts."""
    notes = []
    if rounded := [cell for cell in cells if _ROUNDED.fullmatch(cell)]:
        notes.append(
            f"Ids such as {rounded[0]} have lost their last digits, so {sum(cells[c] for c in rounded):,} "
            "photographs have no id. In Excel, format the column as text and copy the ids in again."
        )
    if others := [cell for cell in cells if cell not in rounded]:
        found = ", ".join(f"'{cell}'" if cell else "an empty cell" for cell in others[:5])
        notes.append(
            f"The sheet has no patient id for {sum(cells[c] for c in others):,} photographs ({found}). "
            f"{consequence}If an id stands only on a patient's first row, fill it down."
        )
    return notes


def doubtful_ids(entries: list[Entry]) -> list[str]:
    """Return notes on ids that look wrong. Only the hospital knows whether they are, so they stay."""
    counts, notes = Counter(entry.patient_id for entry in entries if entry.patient_id), []
    usual = median(sorted(counts.values())[:-1] or [1])
    for patient, count in counts.most_common(3):
        share = count / len(entries)
        if (count > 2 and share > 0.5) or (count >= max(6, 4 * usual) and (share >= 0.05 or count >= 40)):
            notes.append(
                f"The id '{patient}' has {count:,} of the {len(entries):,} photographs, which is a lot for "
                "one patient. If it stands for several people, give each their own id, or empty those cells."
            )
    # Excel turns 007 into 7 in one cell and not in the next.
    if padded := min((i for i in counts if re.match("0+[^0]", i) and i.lstrip("0") in counts), default=""):
        notes.append(
            f"The ids {padded} and {padded.lstrip('0')} were taken for two patients. If they are one, "
            "write the id the same way in every row."
        )
    return notes
