"""`ocufed withdraw`."""

import sys
from pathlib import Path

import click

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("site", type=_PATH)
@click.argument("patient")
@click.option(
    "--kit", "kits", type=_PATH, multiple=True, metavar="KIT", help="A kit that has run studies on the site."
)
@click.option(
    "--results",
    type=_PATH,
    multiple=True,
    metavar="FOLDER",
    help="A simulated run on the site, or a folder that was given as --features.",
)
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def withdraw(
    site: Path, patient: str, kits: tuple[Path, ...], results: tuple[Path, ...], dry_run: bool, yes: bool
) -> None:
    """Take a patient out of a site for good.

    PATIENT is their id, or one of their photographs as manifest.csv names it. Your own photographs and sheet
    are never touched, and models that were trained already stay as they are.
    """
    from ocufed.withdrawal import plan_withdrawal

    plan = plan_withdrawal(site, patient, kits, results)
    click.echo(plan.describe())
    if dry_run:
        return
    if not (yes or _agreed()):
        raise click.ClickException("Nothing was changed.")
    click.echo(f"\n{plan.carry_out()}")


def _agreed() -> bool:
    """A script, which has nobody to ask, goes on."""
    click.echo("Remove all this? It cannot be undone. [y/N] ", nl=False)
    answer = sys.stdin.readline()
    return answer.strip().casefold() in ("y", "yes") or not (answer or sys.stdin.isatty())
