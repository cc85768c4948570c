"""Searching runs, kits and caches for what they hold of a patient."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ocufed.data.usage import USAGE_FILE, read_usage
from ocufed.errors import OcufedError
from ocufed.stored.runs import DIGESTS_FILE
from ocufed.withdrawal.places import Located, Records, files_under, is_run, kit_settings
from ocufed.withdrawal.runs import Run, inspect_run
from site_data_prep.files import partial_files
from site_data_prep.questions import Question
from site_data_prep.withdrawn import Withdrawal

_LOG = "errors.log"


@dataclass
class Traces:
    """What studies have left of a patient outside the site folders."""

    searched: list[Path] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    # Cached features, and half-written logs.
    files: list[Path] = field(default_factory=list)
    # Each log that names the patient's images, without those lines.
    logs: dict[Path, bytes] = field(default_factory=dict)
    # The other site folders that the kits serve.
    other_sites: set[Path] = field(default_factory=set)
    # What could not be searched, with the remedy.
    problems: list[str] = field(default_factory=list)


def find_traces(gone: Withdrawal, records: Records, kits: Sequence[Path], results: Sequence[Path]) -> Traces:
    """Search the recorded places and those named. `records` learns where moved runs have turned up."""
    traces = Traces()
    _list_folders(traces, records, kits, results)
    shut: list[Path] = []
    files = files_under(traces.searched, shut)
    _relocate(records, [path.parent for path in files if path.name == USAGE_FILE])
    # The folder of a moved kit is found through its runs.
    if more := sorted({each.place for each in records.of_kind("folder") if each.place} - {*traces.searched}):
        traces.searched += more
        files = files_under(traces.searched, shut)
    traces.problems += [
        f"{folder} cannot be opened. Try again as a user who may change it." for folder in sorted(set(shut))
    ]

    hashes = set(gone.crops.values())
    traces.files = [path for path in files if hashes.intersection(re.findall(r"[0-9a-f]{64}", path.name))]
    recorded = {each.place: each for each in records.of_kind("run")}
    # A run of release 0.1.0 has digests, and no record of use.
    for folder in dict.fromkeys(path.parent for path in files if path.name in (USAGE_FILE, DIGESTS_FILE)):
        try:
            if run := _run(folder, gone, recorded.get(folder), traces.searched):
                traces.runs.append(run)
        except (OSError, ValueError, KeyError) as error:
            traces.problems.append(
                f"The run in {folder} cannot be read ({error}). Mend or delete that file, or try "
                "again as a user who may change it."
            )
    for log in (path for path in files if path.name == _LOG):
        try:
            lines = log.read_bytes().splitlines(keepends=True)
        except OSError as error:
            traces.problems.append(f"{log} cannot be read ({error.strerror}), and may name their images.")
            continue
        others = [line for line in lines if not any(name.encode() in line for name in gone.crops)]
        if others != lines:
            traces.logs[log] = b"".join(others)
            traces.files += partial_files(log.parent, _LOG)
    return traces


def _list_folders(traces: Traces, records: Records, kits: Sequence[Path], results: Sequence[Path]) -> None:
    for folder in results:
        if not folder.is_dir():
            typed, chosen = (
                "Give --results a run, or a folder of features.",
                "Choose the one with the results.",
            )
            raise OcufedError(Question(f"{folder} is not a folder.", "results", typed, chosen))
    settings = [each for kit in kits for each in kit_settings(kit)]
    for kit in filter(None, (each.place for each in records.of_kind("kit"))):
        try:
            settings += kit_settings(kit)
        except (OcufedError, OSError):
            traces.problems.append(
                f"The settings of the kit {kit} cannot be read. Run the command again as its user, or, if it "
                f"is no longer a kit, with --forget {kit}"
            )
    recorded = [each.place for each in records.of_kind("run", "folder") if each.place]
    folders = [*results, *recorded, *(each.output for each in settings)]
    traces.searched = list(dict.fromkeys(folder.resolve() for folder in folders))
    traces.other_sites = {site for each in settings for site in (each.folder, *each.folders.values())}


def _relocate(records: Records, run_folders: list[Path]) -> None:
    """Look for the missing runs among `run_folders`, and for the missing folders round the runs."""
    for each in records.of_kind("run"):
        if each.place is None and (place := next((f for f in run_folders if is_run(f, each.use)), None)):
            records.replace(each, place=place, original=None)
    runs = {each.use.identity: each for each in records.of_kind("run")}
    for each in records.of_kind("folder"):
        run = runs.get(each.use.identity)
        if each.place is None and run and run.place:
            old, new = Path(run.use.place).parent, run.place.parent
            # A kit that is moved whole keeps the name of its folder of results.
            if old == Path(each.use.place) and old.name == new.name:
                records.replace(each, place=new, original=None)


def _run(folder: Path, gone: Withdrawal, recorded: Located | None, searched: list[Path]) -> Run | None:
    """Return what the run holds of the patient, or None if it did not use them."""
    usage = read_usage(folder)
    if usage is None:
        if folder.parent.name == "sites" and folder not in searched:
            if any(other.parent == folder.parent for other in searched):
                return None
            raise OcufedError(
                f"The run {folder.parents[1]} does not record which of its sites this is, and ids may repeat "
                f"among them. Name that site's folder in it: --results {folder.parent / 'NAME'}"
            )
        return inspect_run(folder, None, gone)
    if not gone.crops.keys().isdisjoint(usage.images):
        return inspect_run(folder, usage, gone)
    if recorded is None:
        return None
    is_own = recorded.use.images == usage.images
    return inspect_run(folder, usage, gone, is_own) if is_own or recorded.had_patient else None
