from pathlib import Path

import click

from ocufed.cli import options
from ocufed.cli.simulate import show_run


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@options.sites
@options.run
@options.changes
@options.resume
@options.min_cell
def validate(
    model: Path,
    sites: dict[str, Path],
    out: Path,
    changes: tuple[str, ...],
    resume: bool,
    min_cell: int | None,
) -> None:
    """Test a finished model at each site, with its weights and threshold untouched.

    MODEL is a run's .safetensors file, or an .onnx file with its description in a .yaml file beside it.
    """
    if not sites:
        raise click.UsageError("Name a site to test the model at: --site NAME=SITE.")

    from ocufed.actions.options import SiteFolders
    from ocufed.actions.simulation import RunOptions, validate_model

    run = RunOptions(out, resume, min_cell)
    show_run(lambda progress: validate_model(model, SiteFolders(sites), run, changes, progress))
