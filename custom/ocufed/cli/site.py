from pathlib import Path

import click

from ocufed.cli import options
from ocufed.study.problems import Problem, refuse

_KIT = click.argument("kit", type=click.Path(path_type=Path))


@click.group()
def site() -> None:
    """Set up and check a hospital's FLARE kit."""


@site.command()
@_KIT
@click.argument("folder", metavar="SITE", type=click.Path(path_type=Path))
@click.option(
    "--rebuild-ledger", is_flag=True, help="Replace a lost privacy ledger. What was spent stays spent."
)
def setup(kit: Path, folder: Path, rebuild_ledger: bool) -> None:
    """Point KIT at SITE, the folder from `ocufed prepare`, and make the site's privacy ledger."""
    from ocufed.federation.kit.setup import set_up_kit

    result = set_up_kit(kit, folder, rebuild_ledger)
    _report(result.problems)
    click.echo(f"The kit now uses {folder}. This site's policy is in {result.settings_file}")
    if result.ledger:
        click.echo(f"Its privacy ledger is {result.ledger}. Keep it when you replace the kit.")
    click.echo("If the site is running, restart it.")


@site.command()
@_KIT
def key(kit: Path) -> None:
    """Print the line that other sites add under policy.peers, to share a private study's noise with KIT."""
    from ocufed.federation.kit.peers import peer_line

    click.echo(peer_line(kit))


@site.command()
@_KIT
@click.argument("study", required=False)
@options.changes
def check(kit: Path, study: str | None, changes: tuple[str, ...]) -> None:
    """Check data, weights, versions, device and connection. KIT is a site's or the server's."""
    from ocufed.study.loading import load_study

    # A slip in the study file is reported before the check's imports, which take seconds.
    loaded = load_study(study, changes) if study else None

    from ocufed.federation.kit.checks import check_kit

    result = check_kit(kit, loaded, lambda finding: click.echo(f"{finding.topic:14}{finding.text}"))
    _report(result.problems)
    click.echo(f"{result.name} is ready.")


def _report(problems: list[Problem]) -> None:
    """Print the warnings, and end the command if there is any other problem."""
    for problem in problems:
        if problem.warning:
            click.echo(f"Warning: {problem}", err=True)
    refuse(problems)
