"""Planning and carrying out a withdrawal. Nothing is printed: the command line wraps these functions."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.withdrawal.plan import Plan, Request, make_plan
from ocufed.withdrawal.wording import receipt_text
from site_data_prep import uses
from site_data_prep.destination import writing
from site_data_prep.errors import PrepError
from site_data_prep.files import write_atomically
from site_data_prep.lock import held_still, locked
from site_data_prep.progress import Progress, ignore
from site_data_prep.removal import carry_out, plan_removal_from_part
from site_data_prep.site import INFO_FILE, read_site


@dataclass(frozen=True)
class Receipt:
    """What a withdrawal did. It names nobody, and the site keeps it in the file `path`."""

    number: int
    path: Path
    text: str
    # Where the patient may still be, each with its remedy. Empty if the withdrawal is complete.
    problems: list[str]


def receipt_file(folder: Path, number: int) -> Path:
    return folder / f"withdrawal-{number}.txt"


def receipt_numbers(folder: Path) -> list[int]:
    """Return the numbers of the receipts that a folder holds, in order."""
    numbers = (path.stem.removeprefix("withdrawal-") for path in folder.glob("withdrawal-*.txt"))
    return sorted(int(number) for number in numbers if number.isdecimal())


def plan_withdrawal(request: Request, progress: Progress = ignore) -> Plan:
    """Return what `withdraw` would remove, and change nothing. Raises PrepError or OcufedError."""
    with held_still(request.site, progress):
        return make_plan(request)


def withdraw(request: Request, agreed: Plan | None = None, progress: Progress = ignore) -> Receipt:
    """Take the patient out of the site, its partitions and its runs. Raises PrepError or OcufedError.

    The site may have changed while a person read the `agreed` plan, so it is planned afresh, and refused if
    that would remove photographs which they did not see.
    """
    site = request.site
    if not (site / INFO_FILE).is_file():
        read_site(site)  # It says why this is no site, before a lock is made there.
    with writing(site), locked(site, progress):
        plan = make_plan(request)
        if agreed and not set(plan.removal.sources) <= set(agreed.removal.sources):
            raise OcufedError(
                f"{site} was prepared again meanwhile, and more photographs now count as this patient's. "
                "Nothing was changed: begin again to see them."
            )
        # The site comes first: its list of withdrawals lets a second attempt find all that is left.
        carry_out(plan.removal)
        problems = [*plan.problems, *_clear_elsewhere(plan, progress)]
        _update_records(plan, request)
        path = receipt_file(site, plan.removal.number)
        text = receipt_text(plan, problems, request.is_from_a_form)
        earlier = path.read_bytes() if path.exists() else b""
        write_atomically(path, earlier, f"{text}\n\n".encode(errors="backslashreplace"))
    return Receipt(plan.removal.number, path, text, problems)


def _clear_elsewhere(plan: Plan, progress: Progress) -> list[str]:
    """Clear the partitions, runs and caches, each whatever becomes of the others. Return the problems."""
    problems: list[str] = []

    @contextmanager
    def attempt(place: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, PrepError) as error:
            cause = getattr(error, "strerror", None) or error
            problems.append(
                f"{place} still has the patient, since it cannot be changed ({cause}). Withdraw them again "
                "when it can be, or as a user who may change it."
            )

    for part in plan.parts:
        with attempt(part.site), writing(part.site), locked(part.site, progress):
            carry_out(plan_removal_from_part(part.site, plan.removal.withdrawal))
    for path in plan.traces.files:
        with attempt(path.parent):
            path.unlink(missing_ok=True)
    for path, text in plan.traces.logs.items():
        with attempt(path):
            write_atomically(path, text, mode=path.stat().st_mode)
    for run in plan.traces.runs:
        with attempt(run.folder):
            run.clear()
    return list(dict.fromkeys(problems))


def _update_records(plan: Plan, request: Request) -> None:
    """Record what was moved, deleted or named, so that the next withdrawal need not be told."""
    site, records = request.site, plan.records
    # A record that cannot be written only means that the place must be named again.
    with suppress(OSError):
        for each in plan.forgotten:
            uses.amend(each.site, each.use, each.use.model_copy(update={"deleted": True}))
        for each in records.of_kind("run", "folder", "part", "model"):
            if each.place and each.place != Path(each.use.place):
                place = {"place": str(each.place), "site": str(each.site.resolve()), "deleted": False}
                uses.amend(each.site, each.use, each.use.model_copy(update=place))
        known = {each.place for each in records.located}
        found = [*plan.traces.files, *(run.folder for run in plan.traces.runs if run.is_certain)]
        unknown = [path for path in found if known.isdisjoint([path, *path.parents])]
        for folder in request.results:
            if any(path.is_relative_to(folder.resolve()) for path in unknown):
                uses.record(site, "folder", folder)
        for kit in request.kits if unknown else ():
            uses.record(site, "kit", kit)
