"""The task of `ocufed site status`: what runs at a site, what has left it, and what it keeps of each run."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import psutil

from ocufed.actions.approval import site_kit
from ocufed.data.usage import read_usage
from ocufed.messages import Refusal
from ocufed.release.ledger import Charge, Ledger
from ocufed.release.ledger_setup import PRIVATE_RUN
from ocufed.report.sections.traffic import KINDS
from ocufed.site.gate import LOG_FILE, read_log
from ocufed.site.results import PAGE
from ocufed.stored.runs import STATE_FOLDER
from ocufed.study.policy import read_site_settings
from ocufed.study.problems import Problem


@dataclass(frozen=True)
class Sent:
    """All messages of one kind that have left for a run."""

    title: str
    meaning: str
    messages: int
    bytes: int


@dataclass(frozen=True)
class RunAtSite:
    run: str
    study: str
    """Empty if the site refused the job before it read any data."""
    state: Literal["running", "finished", "stopped"]
    first: datetime
    last: datetime
    """When the first and the latest message left."""
    sent: list[Sent]
    folder: Path
    page: Path | None
    """The site's own page of errors."""
    models: list[Path]


@dataclass(frozen=True)
class Activity:
    site: str
    runs: list[RunAtSite]
    """The latest first."""
    refused: Counter[str]
    """How many messages the gate kept from leaving, by its reason."""
    charges: list[Charge] | None
    """None if the privacy ledger cannot be read."""
    total_epsilon: float | None
    problems: list[Problem]


def read_activity(kit_folder: Path) -> Activity:
    """Return what the gate's log, the ledger and this machine's processes say of the kit's studies."""
    kit = site_kit(kit_folder)
    settings = read_site_settings(kit.settings_file)
    by_run, refused = defaultdict(list), Counter[str]()
    for entry in read_log(settings.output) if (settings.output / LOG_FILE).exists() else ():
        if "refused" in entry:
            refused[entry["refused"]] += 1
        else:
            by_run[entry["run"]].append(entry)
    running = _running_jobs(kit.name)
    runs = [_run(settings.output, run, entries, running) for run, entries in by_run.items()]
    try:
        charges, problems = Ledger(settings).charges(), []
    except Refusal as error:
        charges, problems = None, [Problem("privacy", str(error), warning=True)]
    runs.sort(key=lambda run: run.last, reverse=True)
    return Activity(kit.name, runs, refused, charges, settings.policy.total_epsilon, problems)


def _running_jobs(site: str) -> set[str]:
    """Return the ids of the jobs that have a process for this site. FLARE starts it with -n JOB -c SITE."""
    commands = (dict(pairwise(each.info["cmdline"] or ())) for each in psutil.process_iter(["cmdline"]))
    return {after["-n"] for after in commands if after.get("-c") == site and "-n" in after}


def _run(output: Path, run: str, entries: list[dict[str, Any]], running: set[str]) -> RunAtSite:
    private = output / f"{PRIVATE_RUN}{run}"
    folder = private if private.is_dir() else output / run
    usage, latest_job = read_usage(folder), entries[-1]["job"]
    # The totals are the last thing that a run asks for, and its checkpoints are then deleted.
    has_ended = any(each["kind"] == "gate_log" for each in entries) and not (folder / STATE_FOLDER).is_dir()
    by_kind = defaultdict(list)
    for entry in entries:
        by_kind[KINDS.get(entry["kind"], (entry["kind"], ""))].append(entry["bytes"])
    sent = [Sent(title, meaning, len(sizes), sum(sizes)) for (title, meaning), sizes in by_kind.items()]
    return RunAtSite(
        run,
        usage.study if usage else "",
        "finished" if has_ended else "running" if latest_job in running else "stopped",
        first=datetime.fromisoformat(entries[0]["time"]),
        last=datetime.fromisoformat(entries[-1]["time"]),
        sent=sorted(sent, key=lambda each: -each.bytes),
        folder=folder,
        page=folder / PAGE if (folder / PAGE).is_file() else None,
        models=sorted(folder.glob("models/**/*.safetensors")),
    )
