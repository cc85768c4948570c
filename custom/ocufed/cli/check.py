from pathlib import Path

import click

from ocufed.cli import options


@click.command()
@click.argument("study")
@options.sites
@options.public
@options.changes
@options.init
@options.given
@click.option("--no-estimate", is_flag=True, help="Do not time a few steps to estimate the study's cost.")
@click.option(
    "--ethics",
    type=click.Path(path_type=Path),
    metavar="PAGE",
    help="Write a page for an ethics board: what will leave a site. It needs no --site.",
)
def check(
    study: str,
    sites: dict[str, Path],
    public: dict[str, Path],
    changes: tuple[str, ...],
    init: Path | None,
    given: dict[str, Path],
    no_estimate: bool,
    ethics: Path | None,
) -> None:
    """List every problem of a study and its sites, and estimate its intervals and its cost."""
    from ocufed.study.loading import read_study_file
    from ocufed.study.problems import refuse

    # A slip in the file's YAML is reported before the imports below, which take seconds.
    document = read_study_file(study, changes).document

    from ocufed.actions.check import check_study
    from ocufed.actions.options import SiteFolders, StudyOptions

    result = check_study(
        StudyOptions(document, init=init, given=given),
        SiteFolders(sites, public),
        ethics_page=ethics,
        estimate_cost=not no_estimate,
    )
    for problem in result.problems:
        if problem.warning:
            click.echo(f"Warning: {problem}", err=True)
    refuse(result.problems)
    if result.ethics_page:
        click.echo(f"For the ethics board: {result.ethics_page}")
    if result.study and result.intervals:
        click.echo(
            f"{result.study.name} is ready: arms {', '.join(result.study.arms)}; sites {', '.join(sites)}."
        )
        click.echo("The 95% intervals to expect, for a model this good and one photograph a patient:")
        for site, sentence in result.intervals.items():
            click.echo(f"  {site} {sentence}")
        click.echo("The baselines that a model should beat, since they do not look for the disease:")
        for site, sentence in result.baselines.items():
            click.echo(f"  {site}: {sentence}")
    if result.cost:
        click.echo(result.cost)
