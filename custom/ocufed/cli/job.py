import re
from pathlib import Path

import click

from ocufed.cli import options


@click.command()
@click.argument("study")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="JOB", help="A new folder.")
@options.changes
@options.init
@options.given
@click.option(
    "--with-code", is_flag=True, help="Carry Ocufed's code, for kits that do not have it installed."
)
@click.option("--resume", metavar="JOB_ID", help="Continue that job's run from its last finished round.")
def job(
    study: str,
    out: Path,
    changes: tuple[str, ...],
    init: Path | None,
    given: dict[str, Path],
    with_code: bool,
    resume: str | None,
) -> None:
    """Write a study as a folder for FLARE's submit_job. STUDY is a YAML file or a preset's name."""
    from ocufed.federation.job import JOB_ID, write_job
    from ocufed.folders import require_empty
    from ocufed.study.loading import read_study_file, without_pooled_arms
    from ocufed.study.problems import refuse

    if resume is not None and not re.fullmatch(JOB_ID, resume):
        raise click.BadParameter("give the whole id that `list_jobs` shows.", param_hint="--resume")
    require_empty(out)
    file = read_study_file(study, changes)

    from ocufed.checks.study import study_problems
    from ocufed.models.given import with_given

    file = with_given(file, given)
    refuse(study_problems(file, init))
    file, pooled = without_pooled_arms(file)
    write_job(file, out, init=init, resume=resume, left_out=pooled, with_code=with_code)
    if pooled:
        click.echo(f"Left out: {', '.join(pooled)}. A pooled arm needs all photographs in one place.")
    click.echo(f"Wrote the job. In FLARE's admin console: submit_job {out.resolve()}")
