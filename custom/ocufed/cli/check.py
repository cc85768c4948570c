from pathlib import Path
from typing import TYPE_CHECKING

import click

from ocufed.cli import options

if TYPE_CHECKING:
    from ocufed.study.schema import Study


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

    file = read_study_file(study, changes)

    from ocufed.checks.study import simulation_problems, study_problems
    from ocufed.models.given import with_given

    file = with_given(file, given)
    problems = (
        study_problems(file, init) if ethics and not sites else simulation_problems(file, sites, public, init)
    )
    for problem in problems:
        if problem.warning:
            click.echo(f"Warning: {problem}", err=True)
    refuse(problems)
    if ethics:
        from ocufed.folders import require_new_file
        from ocufed.report.ethics import ethics_page

        require_new_file(ethics)
        ethics.parent.mkdir(parents=True, exist_ok=True)
        ethics.write_text(ethics_page(file.study), encoding="utf-8")
        click.echo(f"For the ethics board: {ethics}")
        if not sites:
            return
    click.echo(f"{file.study.name} is ready: arms {', '.join(file.study.arms)}; sites {', '.join(sites)}.")
    _say_intervals(file.study, sites)
    if not no_estimate and (trained := file.study.trained_arms):
        from ocufed.estimate import estimate

        click.echo(estimate(file.study.model_copy(update={"arms": trained}), sites, public))


def _say_intervals(study: "Study", sites: dict[str, Path]) -> None:
    from ocufed.checks.precision import expected_intervals
    from ocufed.data.site import SiteData
    from ocufed.study.policy import Policy

    click.echo("The 95% intervals to expect, for a model this good and one photograph a patient:")
    for site in study.all_sites:
        data = SiteData(sites[site], study, site in study.external)
        click.echo(f"  {site} {expected_intervals(data, Policy().min_cell)}")
