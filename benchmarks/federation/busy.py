"""A small study alone, and again while another process keeps one core busy. Give the three training sites."""

import subprocess
import sys
from pathlib import Path

import click

from ocufed.cli import options
from tricks import run


@click.command(help=__doc__)
@options.sites
@click.option("--out", required=True, type=click.Path(path_type=Path, resolve_path=True))
def main(sites, out):
    alone = run("training", sites, out / "alone").seconds
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            busy = run("training", sites, out / "busy").seconds
        finally:
            other.kill()
    click.echo(f"alone {alone:.0f} s, busy {busy:.0f} s: x {busy / alone:.2f}")


if __name__ == "__main__":
    main()
