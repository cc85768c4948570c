"""Who is owed a decision: everyone whom the sheet, a file's name, a folder or a tag names."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.inference.screening.clues import (
    Clues,
    NameReader,
    eyes_in_path,
    folders_without_files,
    read_clues,
)
from ocufed.inference.screening.cross_check import cross_check
from ocufed.inference.screening.options import PatientOptions
from ocufed.inference.screening.plausibility import check_counts, find_places
from ocufed.inference.screening.records import EYE_NAMES, Patient, Photograph, Roster
from ocufed.inference.screening.worklist import ListedFile, ListedRow, read_worklist
from site_data_prep.labels.patient_ids import id_key
from site_data_prep.labels.photograph_visits import PhotographVisits
from site_data_prep.labels.unfolding import PatientIndex
from site_data_prep.labels.visits import Visit
from site_data_prep.questions import Question
from site_data_prep.sheets.eyes import as_eye
from site_data_prep.sheets.file_names import FileNames

Claim = tuple[ListedRow, ListedFile]


def read_roster(
    root: Path, sources: list[str], options: PatientOptions, documents: Sequence[str] = ()
) -> Roster:
    """Return the patients and their photographs, from the files `sources` under `root`. No pixel is read.

    `documents` are the files that are no photographs. Their names may name patients too.
    """
    return _RosterReader(root, sources, options, documents).read()


def _where_are_the_ids(source: str) -> Question:
    lack = f"{source} has no patient id that could be read. Say where the ids are:"
    typed = (
        f"--patients needs to know whose each photograph is, and {lack} in the names, with --name-pattern "
        '"{patient}_{eye}_*"; in the folders, with --folders patients; or in a sheet, with --labels '
        "and, if its heading is unusual, --patient-column."
    )
    return Question("", "name_pattern", typed, f"{lack} in the file names, in the subfolders, or in a sheet.")


class _RosterReader:
    def __init__(
        self, root: Path, sources: list[str], options: PatientOptions, documents: Sequence[str]
    ) -> None:
        self.options, self.roster = options, Roster()
        self.clues = read_clues(root, sources, options, self.roster.notes)
        self.rows = read_worklist(FileNames(sources, root.resolve().name), options, self.roster.notes)
        self.visits = PhotographVisits(root, options.name_pattern)
        self.names = NameReader(options.name_pattern)
        # Those who are named by a scan, a document or an empty folder are owed a decision too.
        self.also_named = [
            *(clues.patient for clues in self.clues.values() if not clues.is_photograph),
            *(clues.patient for clues in map(self.names.read, documents) if clues.eyes & EYE_NAMES.keys()),
            *folders_without_files(root, self.clues),
        ]
        self.sheet_names_files = any(row.files for row in self.rows)
        # Where the sheet names files, its ids need not be those of the files' names.
        own_ids = () if self.sheet_names_files else (clues.patient for clues in self.clues.values())
        self.index = PatientIndex(own_ids)
        self.spellings: dict[str, str] = {}

    def read(self) -> Roster:
        for row in self.rows:
            self._id(row.patient, from_sheet=True)
        claims, absent = self._claims()
        found = [self._photograph(source, clues, claims[source]) for source, clues in self.clues.items()]
        found += [self._absent(row, file) for row, file in absent]
        in_sheet = {self._id(row.patient, from_sheet=True) for row in self.rows} - {""}
        listed = {
            source for source, each in claims.items() if any(self._owner_by_row(row) for row, _ in each)
        }
        unlisted = {
            each for each in found if self.sheet_names_files and each.present and each.source not in listed
        }
        cross_check({each: self._clues_of(each) for each in found}, self.spellings, in_sheet, unlisted)
        self.roster.photographs = [each for each in found if self._clues_of(each).is_photograph]
        if not any(each.owners and each.present for each in found):
            raise OcufedError(_where_are_the_ids(found[0].source))
        by_name = {source for source, clues in self.clues.items() if clues.from_name and not claims[source]}
        renamed = find_places(self.roster.photographs, by_name, self.clues, self.options.folders)
        self._enrol(renamed)
        check_counts(self.roster, self.options, by_name)
        self._doubt_shared_ids()
        self._record_single_eyes(renamed)
        return self.roster

    def _id(self, written: str, from_sheet: bool = False) -> str:
        """Return the one spelling of an id: the sheet's, or else the first that was met."""
        key = self.index.key_of(written) if from_sheet else id_key(written)
        return self.spellings.setdefault(key, written) if key else ""

    def _clues_of(self, photograph: Photograph) -> Clues:
        return self.clues[photograph.source] if photograph.present else self.names.read(photograph.source)

    def _claims(self) -> tuple[defaultdict[str, list[Claim]], list[Claim]]:
        """Return the rows that name each file, and those that name a file which is not there."""
        listed = [(row, file) for row in self.rows for file in row.files]
        exact = {source for _, file in listed if not file.found.loosely for source in file.found.sources}
        claims, absent = defaultdict(list), []
        for row, file in listed:
            # A row for a missing `7.jpg` never takes the `007.jpg` of another row.
            sources = [
                source for source in file.found.sources if not (file.found.loosely and source in exact)
            ]
            for source in sources:
                claims[source].append((row, file))
            if not sources:
                absent.append((row, file))
        return claims, absent

    def _owner_by_row(self, row: ListedRow) -> str:
        if row.patient or not row.is_one_patient:
            return self._id(row.patient, from_sheet=True)
        clues = (self.clues.get(source) for file in row.files for source in file.found.sources)
        return self._id(next((each.patient for each in clues if each and each.patient), row.place))

    def _photograph(self, source: str, clues: Clues, claims: list[Claim]) -> Photograph:
        owners = list(dict.fromkeys(filter(None, (self._owner_by_row(row) for row, _ in claims))))
        photograph = Photograph(source, owners=owners or list(filter(None, [self._id(clues.patient)])))
        stated = clues.eyes.union(*(file.eyes for _, file in claims))
        eyes = stated | eyes_in_path(source, clues.patient or next(iter(owners), ""))
        named = eyes & EYE_NAMES.keys()
        photograph.eye = min(named or eyes) if len(named or eyes) == 1 else ""
        if self.options.visit_column != "":
            listed = next((row.visit for row, _ in claims if row.visit), Visit())
            photograph.visit = listed | self.visits.of(source, clues.patient)

        if len(owners) > 1:
            photograph.unsettled = f"stands in the rows of patients {' and '.join(owners)}"
        elif ambiguous := next((row for row, file in claims if len(file.found.sources) > 1), None):
            photograph.unsettled = f"is one of several files that fit the name in {ambiguous.place}"
        elif len(named) > 1:
            photograph.unsettled = "is called both a left and a right eye"
        return photograph

    def _absent(self, row: ListedRow, file: ListedFile) -> Photograph:
        clues = self.names.read(file.typed)
        owner = self._owner_by_row(row) or self._id(clues.patient)
        eyes = (file.eyes or eyes_in_path(file.typed, clues.patient or owner)) & EYE_NAMES.keys()
        return Photograph(
            file.typed,
            present=False,
            owners=[owner] if owner else [],
            eye=min(eyes) if len(eyes) == 1 else "",
            visit=row.visit,
            unsettled=f"stands in {row.place}, and is not in the folder",
        )

    def _enrol(self, renamed: dict[str, list[str]]) -> None:
        """List the sheet's patients in its order, then the others. `renamed` has ids that folders split."""
        patients = self.roster.patients
        for row in self.rows:
            owner = self._id(row.patient, from_sheet=True)
            for id_ in renamed.get(owner, [owner] if owner else []):
                visit = row.visit if not row.files and len(renamed.get(owner, [])) < 2 else Visit()
                patients.setdefault(id_, Patient(id_)).rows[row.place] = visit
        for photograph in self.roster.photographs:
            for id_ in photograph.owners:
                patients.setdefault(id_, Patient(id_)).photographs.append(photograph)
        for id_ in filter(None, map(self._id, () if self.sheet_names_files else self.also_named)):
            for each in renamed.get(id_, [id_]):
                patients.setdefault(each, Patient(each))
        if empty := [row.place for row in self.rows if not (row.patient or row.files)]:
            self.roster.notes.append(
                f"Rows that name no patient and no file: {len(empty):,}, such as {empty[0]}."
            )

    def _doubt_shared_ids(self) -> None:
        """Note the ids whose rows differ in a name, a date of birth or a clinic."""
        cells = defaultdict(set)
        for row in self.rows:
            for heading, cell in row.person.items():
                cells[self._id(row.patient, from_sheet=True), heading].add(id_key(cell))
        for (id_, heading), found in cells.items():
            if len(found) > 1 and id_ in self.roster.patients:
                doubt = f"The id's rows differ under '{heading}', so it may stand for two people"
                self.roster.patients[id_].doubts.append(doubt)

    def _record_single_eyes(self, renamed: dict[str, list[str]]) -> None:
        by_key = {id_key(id_): patient for id_, patient in self.roster.patients.items()}
        stated = []
        for row in (row for row in self.rows if row.only_eye):
            if not (owner := self._owner_by_row(row)):
                raise OcufedError(
                    f"The patient in {row.place} has one eye, and no patient id that can be read. "
                    "Write the id in full, as text."
                )
            stated.append((owner, row.only_eye))
        for written, eye in [*stated, *self.options.only_eye.items()]:
            ids = renamed.get(written, [written])
            if len(ids) != 1 or (patient := by_key.get(id_key(ids[0]))) is None:
                known = ", ".join(list(self.roster.patients)[:3])
                raise OcufedError(
                    f"'{written}' is said to have one eye, and is no patient here. Ids are such as {known}."
                )
            if patient.only_eye not in ("", as_eye(eye)):
                raise OcufedError(
                    f"Patient {patient.id} is said to have only a left eye, and only a right one."
                )
            patient.only_eye = as_eye(eye)
