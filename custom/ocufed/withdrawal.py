"""Withdrawing a patient: from the site folder, and from what studies have left at the site."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
from safetensors import SafetensorError, safe_open

from ocufed.data.usage import USAGE_FILE, Usage
from ocufed.errors import OcufedError
from ocufed.study.policy import read_site_settings, settings_name
from ocufed.study.records import RUN_FILE, STATE_FOLDER
from site_data_prep.errors import PrepError
from site_data_prep.files import write_atomically
from site_data_prep.removal import Removal, carry_out, plan_removal
from site_data_prep.tables import read_csv, write_csv
from site_data_prep.withdrawn import Withdrawal

_NOTICE = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><title>Removed</title>'
    "<p>This page could show a patient who has since withdrawn, so it was removed. "
    "The folder <code>scores</code> beside it has the other patients' results.</html>\n"
)
_UNCHANGED = (
    "These studies, their reports and their models are unchanged, here and wherever they were sent. What a "
    "model learned from the patient stays in it: only a study that is run afresh leaves the patient out."
)


@dataclass(frozen=True)
class _Run:
    """A run's folder at the site, with what it holds of the patient."""

    folder: Path
    usage: Usage | None
    scores: dict[Path, pd.DataFrame]
    """The files that have rows of the patient, and what is left of each."""
    rows: int
    pictures: list[Path]
    """Pages and reconstructions. Nothing says whose pictures they hold, so they go whole."""

    def lines(self) -> Iterator[str]:
        simulated = self.folder.parents[1] if (self.folder.parents[1] / RUN_FILE).is_file() else None
        folders = filter(None, (simulated, self.folder))
        models = [path for folder in folders for path in sorted(folder.glob("models/**/*.safetensors"))]
        if self.usage is None:
            had = "had" if self.rows else "does not record whom it used, and may have had"
            yield f"  {_study_of(models)} {had} the patient's photographs: {self.folder}"
        else:
            use = "only tested its models on" if self.usage.external else "used"
            yield f"  Study {self.usage.study} {use} the patient's photographs: {self.folder}"
            yield f"    the models of its arms {', '.join(self.usage.arms)}, also at the study's server"
        yield from (f"    {model}" for model in models)
        if (self.folder / STATE_FOLDER).is_dir():
            yield "    It is unfinished, and cannot resume without the patient. Stop it, and start afresh."


@dataclass(frozen=True)
class Plan:
    removal: Removal
    searched: list[Path]
    features: list[Path]
    runs: list[_Run]
    logs: dict[Path, bytes]
    """Each log that names the patient's images, without those lines."""
    elsewhere: list[Path]
    """The kits' other site folders that have this id."""

    def describe(self) -> str:
        removal = self.removal
        lines = [
            f"Patient {', '.join(removal.ids)}" if removal.ids else "This patient is not in the manifest."
        ]
        lines += ["Identical photographs made these ids one patient, so all of them go."] * (
            len(removal.ids) > 1
        )
        lines += [f"  {source}" for source in removal.sources]
        return "\n".join([*lines, "This will go:", *self._counts()])

    def carry_out(self) -> str:
        """Returns the receipt, which names nobody, and of which the site keeps a copy."""
        # The site comes first: its list of withdrawals lets a second attempt find all that is left.
        carry_out(self.removal)
        for path in self.features:
            path.unlink(missing_ok=True)
        for path, text in self.logs.items():
            write_atomically(path, text)
        for run in self.runs:
            for path in run.pictures:
                write_atomically(path, _NOTICE.encode()) if path.suffix == ".html" else path.unlink()
            for path, others in run.scores.items():
                write_csv(path, others)
        path = self.removal.site / f"withdrawal-{self.removal.number}.txt"
        receipt = "\n".join(self._receipt())
        with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{receipt}\n\n")
        return f"{receipt}\nThis receipt is in {path}. Note its number beside the patient's request."

    def _counts(self) -> list[str]:
        counts = {
            "crops and previews": len(self.removal.files),
            "rows of the site's tables, with their traces in the journal and review.html": self.removal.rows,
            "files of cached features": len(self.features),
            "rows of scores": sum(run.rows for run in self.runs),
            "pages and pictures of runs, each as a whole": sum(len(run.pictures) for run in self.runs),
            "logs, from which only lines go": len(self.logs),
        }
        return [f"  {what}: {count:,}" for what, count in counts.items() if count] or ["  nothing is left"]

    def _receipt(self) -> Iterator[str]:
        when = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        yield f"Withdrawal {self.removal.number} from {self.removal.site.resolve()}, {when}. Removed:"
        yield from self._counts()
        yield "Later runs of `ocufed prepare` on this site keep the patient out."
        if self.removal.unattributed:
            yield "Run it once now: this site does not yet record whose its left-out photographs are."
        if self.runs:
            yield "Studies and models:"
            yield from (line for run in self.runs for line in run.lines())
            yield _UNCHANGED
        elif self.searched:
            yield f"No study in {', '.join(map(str, self.searched))} had used the patient."
        else:
            yield (
                "No kit or run was searched. If a study has used this site, its models are unchanged, and "
                "its features, scores and pictures remain: run the command again with --kit or --results."
            )
        yield from (
            f"{folder} has a patient with this id too. Withdraw them there." for folder in self.elsewhere
        )
        yield (
            "Not touched: your own photographs and sheet, backups, copies and partitions of the site, "
            "downloaded corrections, and predictions."
        )


def plan_withdrawal(site: Path, patient: str, kits: Sequence[Path], results: Sequence[Path]) -> Plan:
    """Changes nothing."""
    removal, searched, others = plan_removal(site, patient), list(results), set()
    for folder in results:
        if not folder.is_dir():
            raise OcufedError(f"{folder} is not a folder. Give --results a run, or a folder of features.")
    for kit in kits:
        if not (files := list((kit / "local").glob(settings_name("*")))):
            raise OcufedError(f"{kit} is no kit of a site. Give the folder that holds `startup` and `local`.")
        for settings in map(read_site_settings, files):
            searched.append(settings.output)
            others |= {*filter(None, [settings.folder]), *settings.folders.values()} - {site.resolve()}

    gone = removal.withdrawal
    paths = sorted({path for folder in searched for path in folder.resolve().rglob("*") if path.is_file()})
    hashes = set(gone.crops.values())
    features = [path for path in paths if hashes.intersection(re.findall(r"[0-9a-f]{64}", path.name))]
    folders = dict.fromkeys(path.parent for path in paths if path.name in (USAGE_FILE, "data.json"))
    for folder in folders:
        if not (folder / USAGE_FILE).exists() and folder.parents[1] in map(Path.resolve, results):
            raise OcufedError(
                f"The run {folder.parents[1]} does not record which of its sites this is, and ids may repeat "
                f"among them. Name that site's folder in it: --results {folder.parent / 'NAME'}"
            )
    runs = [run for folder in folders if (run := _run(folder, gone))]
    logs = {
        path: text for path in paths if path.name == "errors.log" and (text := _log(path, gone)) is not None
    }
    return Plan(removal, searched, features, runs, logs, [f for f in sorted(others) if _has(f, patient)])


def _run(folder: Path, gone: Withdrawal) -> _Run | None:
    usage = None
    with suppress(OSError, ValueError):
        usage = Usage.model_validate_json((folder / USAGE_FILE).read_bytes())
    if usage and gone.crops.keys().isdisjoint(usage.images):
        return None
    scores, rows = {}, 0
    for path in [*sorted(folder.glob("scores/**/*.csv")), *folder.glob("errors.csv")]:
        table = read_csv(path)
        names = table["source" if "source" in table else "image"]
        theirs = [gone.holds(*row) for row in zip(names, table["patient"], strict=True)]
        if any(theirs):
            scores[path], rows = table.loc[[not each for each in theirs]], rows + sum(theirs)
    pictures = sorted(folder.glob("reconstructions/*"))
    page = folder / "errors.html"
    if (rows or pictures) and page.is_file() and page.read_bytes() != _NOTICE.encode():
        pictures.append(page)
    # Half-written files that a killed run left.
    pictures += sorted(folder.glob(".errors.*")) + sorted(folder.glob("scores/**/.*.partial"))
    return _Run(folder, usage, scores, rows, pictures)


def _log(path: Path, gone: Withdrawal) -> bytes | None:
    lines = path.read_bytes().splitlines(keepends=True)
    others = [line for line in lines if not any(name.encode() in line for name in gone.crops)]
    return b"".join(others) if others != lines else None


def _has(site: Path, patient: str) -> bool:
    try:
        return bool(plan_removal(site, patient).sources)
    except PrepError:
        return False


def _study_of(models: list[Path]) -> str:
    """From a model's header, since loading a model needs PyTorch."""
    for path in models:
        with suppress(SafetensorError, KeyError, TypeError), safe_open(path, "numpy") as file:
            return f"Study {json.loads(file.metadata()['ocufed'])['study']}"
    return "A study"
