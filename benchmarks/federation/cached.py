"""The time and disk of dr-best, on dr-fast's backbone and with cached features, against an earlier commit's.

Give the four sites, and the --features folder of a run of dr-fast. Run it on a quiet machine.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import click

from measure import measure
from ocufed.cli import options

ROOT = Path(__file__).resolve().parents[2]


def run(source, sites, features, folder, changes=()):
    """Its seconds, and the bytes that it leaves."""
    folder.mkdir()
    command = [sys.executable, "-m", "ocufed", "simulate", "dr-best", "--out=run", f"--features={features}"]
    command += ["--set=model.name=dinov2_small"]
    command += [f"--site={name}={site.resolve()}" for name, site in sites.items()]
    command += [f"--set={change}" for change in changes]
    path = os.pathsep.join(map(str, [source / "custom", source]))
    usage = measure(command, os.environ | {"PYTHONPATH": path}, folder / "log")
    sizes = {file: file.stat().st_size for file in (folder / "run").rglob("*") if file.is_file()}
    for models in list(folder.rglob("models")):
        shutil.rmtree(models)
    return usage.seconds, sum(sizes.values())


@click.command(help=__doc__)
@options.sites
@options.changes
@click.option("--features", required=True, type=click.Path(path_type=Path, resolve_path=True, exists=True))
@click.option("--out", required=True, type=click.Path(path_type=Path, resolve_path=True))
@click.option(
    "--against", default="4ffec62", show_default=True, help="A commit. --set applies to today's alone."
)
def main(sites, changes, features, out, against):
    (old := out / "source").mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", against], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=old, check=True)
    now, then = run(ROOT, sites, features, out / "today", changes), run(old, sites, features, out / "earlier")
    for name, (seconds, size) in (("today", now), (against, then)):
        click.echo(f"{name:10}{seconds:5.0f} s {size / 1e9:5.2f} GB")
    click.echo(f"time x {now[0] / then[0]:.2f}")


if __name__ == "__main__":
    main()
