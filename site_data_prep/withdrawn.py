"""The site's list of withdrawals. It holds digests and no names, and keeps those patients out for good."""

import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from site_data_prep.digests import content_mark, digest
from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.files import write_atomically
from site_data_prep.labels.entries import Labelling
from site_data_prep.sheets.file_names import stem

WITHDRAWN_FILE = "withdrawn.json"
_SHEET_ROW = re.compile(r" ?\(row \d+ of .*\)$")


class Withdrawal(BaseModel):
    # Digests of the patient's ids, of their photographs' paths, and of those files' bare names.
    patients: set[str] = set()
    sources: set[str] = set()
    names: set[str] = set()
    # The originals' content marks, by which a renamed copy is known.
    contents: set[str] = set()
    # The SHA-256 of every image that was ever prepared of the patient, by its name in the site.
    crops: dict[str, str] = {}

    def holds(self, source: str, patient: str = "") -> bool:
        return digest(source) in self.sources or (bool(patient) and digest(patient) in self.patients)

    def holds_row(self, source: str, patient: str) -> bool:
        """For a row of excluded.csv, whose source may be a name as the sheet has it."""
        return self.holds(source, patient) or (not patient and bare_name(source) in self.names)

    @classmethod
    def of_all(cls, parts: Iterable["Withdrawal"]) -> "Withdrawal":
        whole = cls()
        for part in parts:
            for field, value in part:
                getattr(whole, field).update(value)
        return whole


_LIST = TypeAdapter(list[Withdrawal])


def bare_name(source: str) -> str:
    return digest(stem(re.split(r"[/\\]", _SHEET_ROW.sub("", source))[-1]))


def nameless_exclusion() -> Exclusion:
    return Exclusion("(withdrawn)", Category.WITHDRAWN, "The patient has withdrawn.")


def read_withdrawals(site: Path) -> list[Withdrawal]:
    path = site / WITHDRAWN_FILE
    try:
        return _LIST.validate_json(path.read_bytes()) if path.is_file() else []
    except ValidationError:
        raise PrepError(
            f"{path} is damaged, and withdrawn patients would come back without it. Restore it from a "
            "backup, or delete it, prepare the site and withdraw them again."
        ) from None


def write_withdrawals(site: Path, withdrawals: list[Withdrawal]) -> None:
    write_atomically(site / WITHDRAWN_FILE, _LIST.dump_json(withdrawals, indent=2), sync=True)


def keep_out(labelling: Labelling, withdrawn: Withdrawal, images: Path) -> None:
    """Their photographs and rows are counted, and not named."""

    def renamed(source: str) -> bool:
        return bool(withdrawn.contents) and content_mark(images / source) in withdrawn.contents

    before = len(labelling.entries) + len(labelling.exclusions)
    labelling.entries = [
        e for e in labelling.entries if not (withdrawn.holds(e.source, e.patient) or renamed(e.source))
    ]
    labelling.exclusions = [
        e for e in labelling.exclusions if not (withdrawn.holds_row(e.source, e.patient) or renamed(e.source))
    ]
    gone = before - len(labelling.entries) - len(labelling.exclusions)
    labelling.exclusions += [nameless_exclusion()] * gone
