"""`ocufed withdraw`."""

from pathlib import Path

import click

from ocufed.cli.confirmation import confirm

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("site", type=_PATH)
@click.argument("patient")
@click.option(
    "--kit",
    "kits",
    type=_PATH,
    multiple=True,
    metavar="KIT",
    help="A kit that was moved, or that the site has not recorded.",
)
@click.option(
    "--results",
    type=_PATH,
    multiple=True,
    metavar="FOLDER",
    help="A run, a partition or a folder of features that was moved, or that the site has not recorded.",
)
@click.option(
    "--forget",
    type=_PATH,
    multiple=True,
    metavar="FOLDER",
    help="One that the site has recorded, and that was deleted.",
)
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def withdraw(
    site: Path,
    patient: str,
    kits: tuple[Path, ...],
    results: tuple[Path, ...],
    forget: tuple[Path, ...],
    dry_run: bool,
    yes: bool,
) -> None:
    """Take a patient out of a site, its partitions and its runs, for good.

    PATIENT is their id, or one of their photographs as manifest.csv names it. Your own photographs and sheet
    are never touched, and models that were trained already stay as they are.
    """
    from ocufed.cli.progress_bar import progress_bar
    from ocufed.withdrawal import task
    from ocufed.withdrawal.plan import Request
    from ocufed.withdrawal.wording import describe

    request = Request(site, patient, kits, results, forget)
    with progress_bar() as progress:
        plan = task.plan_withdrawal(request, progress)
        click.echo(describe(plan))
        if dry_run:
            return
        if not yes:
            confirm("Remove all this? It cannot be undone.")
        receipt = task.withdraw(request, plan, progress)
    click.echo(f"\n{receipt.text}")
    click.echo(f"This receipt is in {receipt.path}. Note its number beside the patient's request.")
    if receipt.problems:
        raise click.ClickException(
            "The patient is out of the site, but may remain in what is NOT DONE above."
        )
