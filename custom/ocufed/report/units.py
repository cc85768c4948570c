"""What a sensitivity or a specificity counts: patients, photographs, or each at some of its sites."""

from collections.abc import Sequence
from dataclasses import dataclass

from ocufed.report.run import Run
from ocufed.report.wording import listed


@dataclass(frozen=True)
class Unit:
    is_patient: bool
    without_ids: tuple[str, ...] = ()
    """The sites whose photographs stand in for patients, beside other sites' real ones."""

    @property
    def name(self) -> str:
        return "patient" if self.is_patient else "photograph"

    @property
    def counting(self) -> str:
        """The words that end a sentence with such a figure."""
        exception = f", but photographs at {listed(self.without_ids)}" if self.without_ids else ""
        return f"counting {self.name}s{exception}"

    @property
    def note(self) -> str:
        """What a cell must add to the name, if anything."""
        return (
            f"each photograph at {listed(self.without_ids)} counts as a patient" if self.without_ids else ""
        )


def unit_over(run: Run, sites: Sequence[str], by_patient: bool) -> Unit:
    """Return the unit of figures over `sites`. `by_patient` is whether they all sent figures by patient."""
    without_ids = run.without_ids(sites)
    return Unit(True, without_ids) if by_patient and len(without_ids) < len(sites) else Unit(False)
