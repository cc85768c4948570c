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
    from ocufed.study.loading import read_study_file

    # A slip in the file's YAML is reported before the imports below, which take seconds.
    document = read_study_file(study, changes).document

    from ocufed.actions.job import make_job
    from ocufed.actions.options import StudyOptions

    result = make_job(StudyOptions(document, init=init, given=given), out, resume=resume, with_code=with_code)
    for warning in result.problems:
        click.echo(f"Warning: {warning}", err=True)
    if result.left_out:
        click.echo(
            f"Left out: {', '.join(result.left_out)}. A pooled arm needs all photographs in one place."
        )
    click.echo(f"Each hospital must approve the digest {result.digest}: `ocufed site approve KIT JOB`.")
    click.echo(f"Wrote the job. In FLARE's admin console: submit_job {result.folder}")
