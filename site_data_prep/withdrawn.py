"""The site's list of withdrawals. It holds digests and no names, and keeps those patients out for good."""

import re
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError, field_serializer

from site_data_prep.digests import digest, digests_of, exact_digest
from site_data_prep.duplicates import sketch
from site_data_prep.errors import PrepError
from site_data_prep.exclusions import Category, Exclusion
from site_data_prep.files import write_atomically
from site_data_prep.sheets.file_names import stem

WITHDRAWN_FILE = "withdrawn.json"
NAMELESS = Exclusion("(withdrawn)", Category.WITHDRAWN, "The patient has withdrawn.")
_SHEET_ROW = re.compile(r" ?\(row \d+ of .*\)$")
# Rows of excluded.csv that are no photograph of their own, but may bear a photograph's name.
_NAMESAKES = (
    Category.NOT_A_PHOTOGRAPH,
    Category.HIDDEN,
    Category.NO_PHOTOGRAPH,
    Category.AMBIGUOUS_NAME,
    Category.REPEATED_ROW,
    Category.CONFLICTING_ROWS,
)
# Of a likeness's 192 bits. Among 160 fundi of ODIR, a smaller and coarser copy differed from its original in
# at most 32, and two photographs in at least 42. Among 160 portraits of the London Set those were 5 and 30.
_MOST_BITS_APART = {"fundus": 36, "face": 18}


class Withdrawal(BaseModel):
    """What a site keeps of one patient who has withdrawn."""

    # Digests of the patient's ids, whatever their case and spacing.
    patients: set[str] = set()
    # Digests of their photographs' paths, and of those files' bare names.
    sources: set[str] = set()
    names: set[str] = set()
    # The originals' content marks, by which a renamed copy is known.
    contents: set[str] = set()
    # By the digest of its path, a photograph's `likeness`, by which it is known if it is saved again.
    likenesses: dict[str, str] = {}
    # For every image that was ever prepared of the patient, by its name in the site: its SHA-256, and the
    # digest of its source.
    crops: dict[str, str] = {}
    cut_from: dict[str, str] = {}

    @field_serializer("patients", "sources", "names", "contents")
    def _in_order(self, digests: set[str]) -> list[str]:
        return sorted(digests)

    @field_serializer("likenesses", "crops", "cut_from")
    def _by_key(self, digests: dict[str, str]) -> dict[str, str]:
        return dict(sorted(digests.items()))

    def has_id(self, patient: str) -> bool:
        """Whether this id is the withdrawn patient's."""
        return bool(patient) and digest(patient) in self.patients

    def has_path(self, source: str) -> bool:
        """Whether one of their photographs had this path. Another patient's may have it now."""
        return not self.sources.isdisjoint(digests_of(source))

    def has_namesake(self, source: str, category: str, patient: str) -> bool:
        """Whether a row of excluded.csv is a sheet's row or a side file named after their photograph."""
        return not patient and category in _NAMESAKES and bare_name(source) in self.names

    def merged(self, *others: "Withdrawal") -> "Withdrawal":
        """Return a withdrawal that holds all that this one and the others do."""
        whole = self.model_copy(deep=True)
        for other in others:
            for field, value in other:
                getattr(whole, field).update(value)
        return whole


_LIST = TypeAdapter(list[Withdrawal])


def bare_name(source: str) -> str:
    """Return the digest of a file's name without folder or extension. `source` may be a sheet's row."""
    return digest(stem(re.split(r"[/\\]", _SHEET_ROW.sub("", source))[-1]))


def mark_under_name(source: str, mark: str) -> str:
    """Return what stands for a blank or damaged file's content, which other patients' files may share."""
    return exact_digest(f"{mark} {source}")


def likeness(fingerprint: np.ndarray) -> str:
    """Return a 192-bit perceptual hash of a photograph: the signs of its sketch, in hexadecimal."""
    return np.packbits(sketch(fingerprint) > 0).tobytes().hex()


def are_alike(one: str, other: str, kind: str) -> bool:
    """Whether two likenesses are of one picture. `kind` is `fundus` or `face`."""
    return (int(one, 16) ^ int(other, 16)).bit_count() <= _MOST_BITS_APART[kind]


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
