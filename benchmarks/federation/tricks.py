"""What each speed trick saves: a small study with all of them, and again with each turned off.

Give the four sites. A trick is turned off in a copy of the source, so the product has no switch.
"""

import os
import shutil
import sys
from pathlib import Path

import click

import ocufed
from measure import measure
from ocufed.cli import options
from run import FEDAVG_ALONE, STUDY, shortened

# The images of each training site, and the changes to the three-hospital study.
STUDIES = {
    "training": (192, [*FEDAVG_ALONE, "external=[]"]),
    "scoring": (16, [*FEDAVG_ALONE, "train.rounds=1"]),
    "head": (
        96,
        [
            "arms={a: {strategy: linear_probe}}",
            "external=[]",
            "train={optimizer: lbfgs, rounds: 20, penalty: 1}",
            "model.size=64",
        ],
    ),
}
# The study that it is for, its file, and the text that turns it off.
TRICKS = {
    "winograd": ("training", "training/kernels.py", "use_winograd(network)", "pass"),
    "heap thread": ("scoring", "site/memory.py", "while not ended.wait(_WATCH_SECONDS)", "while False"),
    "mallopt": ("training", "site/memory.py", 'platform.libc_ver()[0] != "glibc"', "True"),
    "forking": ("head", "federation/simulator.py", 'return "fork" if', 'return "spawn" if'),
    "pacing": ("head", "federation/server/pacing.py", "and not self._holding", "and False"),
}


def run(study, sites, folder, trick=None):
    source = shutil.copytree(Path(ocufed.__file__).parent, folder / "ocufed")
    if trick:
        _, file, on, off = TRICKS[trick]
        text = (source / file).read_text()
        assert on in text, f"{file} no longer holds: {on}"
        (source / file).write_text(text.replace(on, off))
    command = [sys.executable, "-m", "ocufed", "simulate", STUDY, "--out", "run"]
    images, changes = STUDIES[study]
    for name in ocufed.load_study(STUDY, changes).all_sites:
        site = sites[name].resolve()
        command.append(f"--site={name}={site if name == 'aptos' else shortened(site, images, folder / name)}")
    command += [f"--set={change}" for change in changes]
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    return measure(command, os.environ | {"PYTHONPATH": path}, folder / "log")


@click.command(help=__doc__)
@options.sites
@click.option("--out", required=True, type=click.Path(path_type=Path, resolve_path=True))
@click.option("--only", multiple=True, type=click.Choice(list(TRICKS)))
def main(sites, out, only):
    usual = {}
    for number, trick in enumerate(only or TRICKS):
        study = TRICKS[trick][0]
        if study not in usual:
            usual[study] = run(study, sites, out / study)
        on, off = usual[study], run(study, sites, out / str(number), trick)
        for name, unit, scale in (
            ("seconds", "s", 1),
            ("processor_seconds", "s", 1),
            ("peak_bytes", "GB", 1e9),
        ):
            a, b = getattr(on, name) / scale, getattr(off, name) / scale
            click.echo(f"{trick:12}{name:18} on {a:7.2f}  off {b:7.2f} {unit:3} saves {1 - a / b:4.0%}")


if __name__ == "__main__":
    main()
