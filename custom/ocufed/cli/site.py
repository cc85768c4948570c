from pathlib import Path
from typing import TYPE_CHECKING

import click

from ocufed.cli import options
from ocufed.cli.confirmation import confirm
from ocufed.study.problems import Problem, refuse

if TYPE_CHECKING:
    from ocufed.study.proposal import Proposal

_KIT = click.argument("kit", type=click.Path(path_type=Path))
_BY = click.option("--by", metavar="NAME", help="Who decides, for the record. The default is the login.")


@click.group()
def site() -> None:
    """Set up and check a hospital's FLARE kit, and approve its studies."""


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
@options.init
@options.given
def check(
    kit: Path, study: str | None, changes: tuple[str, ...], init: Path | None, given: dict[str, Path]
) -> None:
    """Check data, approval, weights, versions, device and connection. KIT is a site's or the server's."""
    proposal = _proposal(study, changes, init, given) if study else None

    from ocufed.federation.kit.checks import check_kit

    result = check_kit(
        kit,
        proposal.study if proposal else None,
        lambda finding: click.echo(f"{finding.topic:14}{finding.text}"),
        proposal.init if proposal else None,
    )
    _report(result.problems)
    click.echo(f"{result.name} is ready.")


@site.command()
@_KIT
@click.argument("study")
@options.changes
@options.init
@options.given
@_BY
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def approve(
    kit: Path,
    study: str,
    changes: tuple[str, ...],
    init: Path | None,
    given: dict[str, Path],
    by: str | None,
    yes: bool,
) -> None:
    """Show what STUDY will read and what will leave, and let this site run it.

    STUDY is the job's folder from the study lead. It can also be the study file or a preset's name, with
    the lead's --set, --init and --given.
    """
    from ocufed.actions.approval import approve_study, review_study
    from ocufed.report.ethics.pages import as_text

    proposal = _proposal(study, changes, init, given)
    review = review_study(kit, proposal)
    click.echo(as_text(review.facts, review.status))
    _report(review.problems)
    if not review.approval:
        if not yes:
            confirm("Approve this study?")
        click.echo(approve_study(kit, proposal, by))


@site.command()
@_KIT
@click.argument("study")
@_BY
def revoke(kit: Path, study: str, by: str | None) -> None:
    """Take back the approval of STUDY: its name, digest, file or job. A running job of it ends."""
    from ocufed.actions.approval import revoke_approval

    result = revoke_approval(kit, study, by)
    for approval in result.approvals:
        click.echo(approval)
    _report(result.problems)


@site.command()
@_KIT
def approvals(kit: Path) -> None:
    """List the studies that this site has approved or revoked, with who did it and when."""
    from ocufed.actions.approval import list_approvals

    result = list_approvals(kit)
    for line in [*map(str, result.approvals)] or ["No study has been approved here."]:
        click.echo(line)
    _report(result.problems)


@site.command()
@_KIT
def status(kit: Path) -> None:
    """Show what is running at this site, what has left it, and the privacy budget that is spent."""
    from ocufed.actions.activity import read_activity
    from ocufed.federation.kit.checks import spending_lines
    from ocufed.report.sections.traffic import size

    activity = read_activity(kit)
    for run in activity.runs:
        click.echo(
            f"{run.study or 'A job that did not start'}, run {run.run}: {run.state}, "
            f"last message {run.last:%Y-%m-%d %H:%M} UTC"
        )
        for each in run.sent:
            click.echo(f"  {each.title}: {each.messages:,} messages, {size(each.bytes)}")
    if not activity.runs:
        click.echo("Nothing has left this site.")
    for reason, count in activity.refused.items():
        click.echo(f"The gate refused {count:,}: {reason}")
    if activity.charges is not None:
        click.echo("\n".join(spending_lines(activity.charges, activity.total_epsilon)))
    _report(activity.problems)


def _proposal(study: str, changes: tuple[str, ...], init: Path | None, given: dict[str, Path]) -> "Proposal":
    from ocufed.actions.approval import read_proposal
    from ocufed.actions.options import StudyOptions

    return read_proposal(StudyOptions(study, changes, init, given))


def _report(problems: list[Problem]) -> None:
    """Print the warnings, and end the command if there is any other problem."""
    for problem in problems:
        if problem.warning:
            click.echo(f"Warning: {problem}", err=True)
    refuse(problems)
