"""Running the commands as a user does, and reading what they wrote with none of the product's code."""

import csv
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner

from ocufed.cli.main import main


def run(*arguments, exit_code=0):
    """What the command printed. An exception that would be a traceback fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@dataclass
class Site:
    folder: Path
    output: str

    @property
    def kept(self):
        return {row["source"]: row for row in rows(self.folder / "manifest.csv")}

    @property
    def excluded(self):
        return {row["source"]: row for row in rows(self.folder / "excluded.csv")}

    def column(self, name):
        return {source: row[name] for source, row in self.kept.items()}

    def box(self, source):
        return [int(self.kept[source][f"crop_{side}"]) for side in "xywh"]

    def image(self, source):
        return self.folder / self.kept[source]["image"]


def prepare(images, *flags, kind="fundus", out=None, exit_code=0):
    out = out or images.with_name("site")
    return Site(out, run("prepare", kind, images, "--out", out, *flags, exit_code=exit_code))
