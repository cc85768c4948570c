from pathlib import Path

import click

from ocufed.cli import options

_KIT = click.argument("kit", type=click.Path(path_type=Path))


@click.group()
def site() -> None:
    """Set up and check a hospital's FLARE kit."""


@site.command()
@_KIT
@click.argument("folder", metavar="SITE", type=click.Path(path_type=Path))
def setup(kit: Path, folder: Path) -> None:
    """Point KIT at SITE, the folder from `ocufed prepare`, and bring its safeguards up to date."""
    from ocufed.data.usage import record_kit
    from ocufed.federation.kit.folder import Kit, set_up

    click.echo(f"The kit now uses {folder}. This site's policy is in {set_up(Kit.at(kit), folder)}")
    if warning := record_kit(kit, folder):
        click.echo(f"Warning: {warning}")
    click.echo("If the site is running, restart it.")


@site.command()
@_KIT
@click.argument("study", required=False)
@options.changes
def check(kit: Path, study: str | None, changes: tuple[str, ...]) -> None:
    """Check data, weights, versions, device and connection. KIT is a site's or the server's."""
    from ocufed.federation.kit.folder import Kit
    from ocufed.study.loading import load_study
    from ocufed.study.problems import Problem, refuse

    found, settings = Kit.at(kit), load_study(study, changes) if study else None

    from ocufed.federation.kit.checks import check_kit

    problems = []
    for topic, finding in check_kit(found, settings):
        if not isinstance(finding, Problem):
            click.echo(f"{topic:14}{finding}")
        elif finding.warning:
            click.echo(f"Warning: {finding}", err=True)
        else:
            problems.append(finding)
    refuse(problems)
    click.echo(f"{found.name} is ready.")
