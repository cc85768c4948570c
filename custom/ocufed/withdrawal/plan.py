"""What a withdrawal would remove, and what it cannot reach. Planning changes nothing."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ocufed.errors import OcufedError
from ocufed.withdrawal.places import Located, Records, is_part
from ocufed.withdrawal.traces import Traces, find_traces
from site_data_prep.errors import PrepError
from site_data_prep.questions import Question
from site_data_prep.removal import Removal, plan_removal, plan_removal_from_part
from site_data_prep.site import INFO_FILE
from site_data_prep.withdrawn import read_withdrawals

_NAMES = {"run": "run", "folder": "folder of results or features", "part": "partition"}


@dataclass(frozen=True)
class Request:
    """Whom to withdraw. The site knows where its patients went, so the folders are seldom needed."""

    site: Path
    # An id, or the path of one of their photographs as the manifest has it.
    patient: str
    # Kits, and runs, features or partitions, that the site has not recorded or that were moved.
    kits: tuple[Path, ...] = ()
    results: tuple[Path, ...] = ()
    # Recorded places that were deleted.
    forget: tuple[Path, ...] = ()
    # The receipt then gives its remedies in the app's words, without the command's options.
    is_from_a_form: bool = False


@dataclass(frozen=True)
class Plan:
    # From the site itself, and from its partitions.
    removal: Removal
    parts: list[Removal]
    traces: Traces
    records: Records
    # The records of the places that the user says were deleted.
    forgotten: list[Located]
    # Other sites that have the patient, or their id, each with how it is related to this one.
    elsewhere: dict[Path, str]
    # What may hold the patient and cannot be reached, each with its remedy.
    problems: list[str]

    def counts(self) -> dict[str, int]:
        """Return how many things of each kind go."""
        sites, traces = [self.removal, *self.parts], self.traces
        counts = {
            "crops and previews": sum(len(each.files) for each in sites),
            "rows of tables, with their traces in the journal and review.html": sum(s.rows for s in sites),
            "files of cached features": len(traces.files),
            "rows of scores": sum(run.rows for run in traces.runs),
            "pages and pictures of runs, each as a whole": sum(len(run.pictures) for run in traces.runs),
            "logs, from which only lines go": len(traces.logs),
        }
        return {what: count for what, count in counts.items() if count}


def make_plan(request: Request) -> Plan:
    """Return the plan for a site whose lock the caller holds."""
    removal, records = plan_removal(request.site, request.patient), Records()
    parts, problems = _partitions(removal, records, request.results)
    gone = removal.withdrawal.merged(*(part.withdrawal for part in parts))
    forget = {path.resolve() for path in request.forget}
    forgotten = _forget(records, forget, kinds=("kit",))
    traces = find_traces(gone, records, request.kits, request.results)
    forgotten += _forget(records, forget, kinds=("run", "folder", "part"))
    for path in forget:
        places = [
            Path(each.use.place) for each in (*forgotten, *(r for r in records.located if r.use.deleted))
        ]
        if not any(place.is_relative_to(path) for place in places):
            raise OcufedError(
                f"{path} is not among the places that this patient's withdrawal misses. Give --forget a "
                "folder as the last receipt names it. Nothing was changed."
            )
    problems += [*traces.problems, *_unreached(records)]
    problems += [
        f"{path} cannot be read, so one place to which the site's photographs went is unknown. Name every "
        "run with --results, and delete that file."
        for path in records.unreadable
    ]
    own = {each.site.resolve() for each in (removal, *parts)}
    related = dict.fromkeys(sorted(traces.other_sites), "is another site of the same kit")
    related |= dict.fromkeys(sorted(records.originals), "is the site of which this one is a copy")
    related |= {
        each.place: "is the whole of this partition" for each in records.of_kind("whole") if each.place
    }
    elsewhere = {
        site: how for site, how in related.items() if site not in own and has_patient(site, request.patient)
    }
    return Plan(removal, parts, traces, records, forgotten, elsewhere, problems)


def _partitions(whole: Removal, records: Records, named: tuple[Path, ...]) -> tuple[list[Removal], list[str]]:
    """Add the records of the site and of its partitions, and theirs. Return their removals, and problems."""
    parts, problems = [], []
    candidates = [info.parent.resolve() for folder in named for info in folder.rglob(INFO_FILE)]
    for each in records.add(whole):
        if each.use.kind != "part":
            continue
        place = each.place or next((folder for folder in candidates if is_part(folder, each.use)), None)
        if place is None:
            continue
        records.replace(each, place=place, original=None)
        try:
            part = plan_removal_from_part(place, whole.withdrawal)
        except (PrepError, OSError) as error:
            problems.append(f"The partition {place} had the patient, and cannot be read: {error}")
            continue
        was_begun = part.number <= len(read_withdrawals(place))
        if not (each.had_patient or part.sources or was_begun):
            continue
        further, more_problems = _partitions(part, records, named)
        parts += [part, *further]
        problems += more_problems
    return parts, problems


def _forget(records: Records, folders: set[Path], kinds: tuple[str, ...]) -> list[Located]:
    """Mark as deleted, and return, the records of what is missing from the `folders`, and of kits there."""
    forgotten = [
        each
        for each in records.of_kind(*kinds)
        if (each.place is None or each.use.kind == "kit")
        and not each.use.deleted
        and any(map(Path(each.use.place).is_relative_to, folders))
    ]
    for each in forgotten:
        records.replace(each, place=None, use=each.use.model_copy(update={"deleted": True}))
    return forgotten


def _unreached(records: Records) -> Iterator[str]:
    """Yield a problem for each place that had the patient and was not found. One stands for all inside it."""
    missing = {
        Path(each.use.place): each.use
        for each in records.of_kind(*_NAMES)
        if each.had_patient and not (each.place or each.original or each.use.deleted)
    }
    for place, use in sorted(missing.items()):
        if missing.keys().isdisjoint(place.parents):
            state = "has been replaced by another" if place.exists() else "is no longer there"
            # Nothing in a folder of features says which one it is.
            moved = "--results NEW_PLACE" + (" as well" if use.kind == "folder" else " instead")
            yield Question(
                f"The {_NAMES[use.kind]} in {place} had the patient, and {state}.",
                "forget",
                f'If it was deleted, run the command again with --forget "{place}". '
                f"If it was moved, give {moved}.",
                "Say on the page “What will go” that it was deleted, or where it is now.",
                choices=[str(place)],
            )


def has_patient(site: Path, patient: str) -> bool:
    """Whether the site can be read, and has photographs of the patient."""
    with suppress(PrepError, OSError):
        return bool(plan_removal(site, patient).sources)
    return False
