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
@click.option(
    "--home",
    "homes",
    type=_PATH,
    multiple=True,
    metavar="DIR",
    help="A home of `ocufed app` with screenings, if the site is not one of its own.",
)
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def withdraw(
    site: Path,
    patient: str,
    kits: tuple[Path, ...],
    results: tuple[Path, ...],
    forget: tuple[Path, ...],
    homes: tuple[Path, ...],
    dry_run: bool,
    yes: bool,
) -> None:
    """Take a patient out of a site, its partitions and its runs, for good.

    PATIENT is their id, or one of their photographs as manifest.csv names it. Their screenings in the app go
    too. For a patient who was only screened, give the app's home as SITE. Your own photographs and sheet are
    never touched, and models that were trained already stay as they are.
    """
    from ocufed.cli.progress_bar import progress_bar
    from ocufed.stored.home import Home
    from ocufed.withdrawal import task
    from ocufed.withdrawal.homes import describe_home, homes_of, screenings_of, withdraw_screenings
    from ocufed.withdrawal.plan import Request
    from ocufed.withdrawal.wording import describe

    request = Request(site, patient, kits, results, forget)
    with progress_bar() as progress:
        plans = [] if Home(site).exists() else [task.plan_withdrawal(request, progress)]
        searched = homes_of(plans[0], homes) if plans else [Home(site)]
        screenings = {home: screenings_of(home, patient, plans) for home in searched}
        for plan in plans:
            click.echo(describe(plan))
        for home, found in screenings.items():
            click.echo(describe_home(home, patient, found, plans))
        if not (plans or any(screenings.values())):
            raise click.ClickException("Nothing was changed.")
        if dry_run:
            return
        if not yes:
            confirm("Remove all this? It cannot be undone.")
        receipts = [task.withdraw(request, plan, progress) for plan in plans]
    receipts += [withdraw_screenings(home, found) for home, found in screenings.items() if found]
    for receipt in receipts:
        click.echo(f"\n{receipt.text}")
        click.echo(f"This receipt is in {receipt.path}. Note its number beside the patient's request.")
    if any(receipt.problems for receipt in receipts):
        gone = "is out of the site, but " if plans else ""
        raise click.ClickException(f"The patient {gone}may remain in what is NOT DONE above.")
