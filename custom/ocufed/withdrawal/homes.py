"""Withdrawing a patient from the screenings in the app's home."""

from collections.abc import Sequence
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.stored.home import Home
from ocufed.withdrawal.plan import Plan, has_patient
from ocufed.withdrawal.screenings import Screened, find_screenings, ids_like
from ocufed.withdrawal.task import Receipt, receipt_file, receipt_numbers
from ocufed.withdrawal.wording import now
from site_data_prep.files import write_atomically


def homes_of(plan: Plan, named: Sequence[Path]) -> list[Home]:
    """Return the homes that hold or show the plan's site, and those that the user has named."""
    for folder in named:
        if not Home(folder).exists():
            raise OcufedError(f"{folder} is no home of `ocufed app`. Give the folder that the app uses.")
    recorded = filter(None, (each.place for each in plan.records.of_kind("home")))
    folders = dict.fromkeys(map(Path.resolve, [*plan.removal.site.resolve().parents, *recorded, *named]))
    return [home for home in map(Home, folders) if home.exists()]


def screenings_of(home: Home, patient: str, plans: Sequence[Plan]) -> list[Screened]:
    """Return the screenings under this id, and those with an id or a photograph of the `plans`' patient."""
    ids = {patient}.union(*(plan.removal.ids for plan in plans))
    return find_screenings(home, ids, set[str]().union(*(plan.removal.withdrawal.contents for plan in plans)))


def was_screened(home: Home, plan: Plan) -> bool:
    """Return whether a screening has one of the photographs that the plan removes."""
    return bool(find_screenings(home, (), plan.removal.withdrawal.contents))


def screenings_like(home: Home, typed: str) -> list[Screened]:
    """Return the screenings of all who may be meant by a part of an id or of a file's name."""
    return find_screenings(home, {typed, *ids_like(home, typed)}, ())


def describe_home(home: Home, patient: str, screenings: Sequence[Screened], plans: Sequence[Plan]) -> str:
    """Return what would go from the home, and which of its sites no plan covers. It names the patient."""
    lines = [f"The app's home {home.path} has no screening of '{patient}'."]
    if screenings:
        lines = [f"From the app's home {home.path}, these will go, with their scores and verdicts:"]
        lines += [f"  {s.day}, patient {s.patient}: {', '.join(s.photographs)}" for s in screenings]
    covered = {each.site.resolve() for plan in plans for each in (plan.removal, *plan.parts)}
    lines += [
        f"Its site {site.path} has a patient with this id. If that is the same person, withdraw them there."
        for site in home.sites()
        if site.path not in covered and has_patient(site.path, patient)
    ]
    return "\n".join(lines)


def withdraw_screenings(home: Home, screenings: Sequence[Screened]) -> Receipt:
    """Remove the screenings, each whatever becomes of the others, and return the home's receipt."""
    removed, problems = [], []
    for each in screenings:
        try:
            each.remove()
            removed.append(
                f"  {each.day}: scored photographs: {len(each.photographs)}, verdicts: {each.verdicts}"
            )
        except (OcufedError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            problems.append(
                f"{each.day} still has the patient ({cause}). Withdraw them again when it can be changed."
            )
    folder = receipts_folder(home)
    number = max(receipt_numbers(folder), default=0) + 1
    lines = [f"Withdrawal {number} from the screenings in {home.path}, {now()}. Removed:"]
    lines += [*removed, "Not touched: your own photographs, backups, and what was printed or exported."]
    if problems:
        lines += ["NOT DONE:", *(f"  {problem}" for problem in problems)]
    path, text = receipt_file(folder, number), "\n".join(lines)
    write_atomically(path, f"{text}\n".encode(errors="backslashreplace"))
    return Receipt(number, path, text, problems)


def receipts_folder(home: Home) -> Path:
    """Return the folder with the receipts of withdrawals from the home's screenings."""
    return home.folder("receipts")
