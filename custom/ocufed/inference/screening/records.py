"""The patients who are owed a decision, and the files that are or may be theirs."""

from dataclasses import dataclass, field

from site_data_prep.labels.visits import Visit

EYE_NAMES = {"L": "left", "R": "right"}


@dataclass(eq=False)
class Photograph:
    """A file in the folder, or one that the sheet names in vain."""

    source: str
    present: bool = True
    # The ids of everybody whose it may be. With none, it may be anybody's.
    owners: list[str] = field(default_factory=list)
    # L, R, a code of the clinic's own, or "" if no eye is named.
    eye: str = ""
    visit: Visit = field(default_factory=Visit)
    # The subfolder, where the same id may be another person in the next one. Otherwise empty.
    place: str = ""
    # Why it cannot help to clear its owner, whatever its score. It completes "FILE ...".
    unsettled: str = ""


@dataclass(eq=False)
class Patient:
    id: str
    photographs: list[Photograph] = field(default_factory=list)
    # L or R if somebody recorded that the patient has this eye alone.
    only_eye: str = ""
    # The visits of the sheet's rows for this patient, by where each stands.
    rows: dict[str, Visit] = field(default_factory=dict)
    # Why the id may stand for several people.
    doubts: list[str] = field(default_factory=list)


@dataclass
class Roster:
    patients: dict[str, Patient] = field(default_factory=dict)
    photographs: list[Photograph] = field(default_factory=list)
    # What was assumed, for the person who ran the command.
    notes: list[str] = field(default_factory=list)

    @property
    def strays(self) -> list[Photograph]:
        """The photographs that have no patient id."""
        return [each for each in self.photographs if not each.owners]
