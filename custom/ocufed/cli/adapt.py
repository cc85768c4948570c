"""`ocufed adapt`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ocufed.inference.adaptation import Adaptation, Gain

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("model", type=_PATH)
@click.argument("site", type=_PATH)
@click.option(
    "--out", type=_PATH, metavar="NEW_MODEL", help="The new file to write. Without it, only report."
)
@click.option("--sensitivity", type=float, default=0.9, show_default=True, help="The threshold's target.")
@click.option("--name", help="The site's name in the new model.  [default: its folder's]")
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True)
def adapt(model: Path, site: Path, **given: Any) -> None:
    """Fit a model's head, calibration and threshold to one hospital.

    SITE is a folder from `ocufed prepare`. If it has no labels, the command says how far its photographs and
    scores lie from the training data's, and writes no model. Of several findings, only those that it
    labels are fitted.
    """
    from ocufed.cli.progress_bar import progress_bar
    from ocufed.inference import adaptation
    from ocufed.study.problems import refuse

    options = adaptation.AdaptOptions(**given)
    with progress_bar() as progress:
        result = adaptation.adapt(model, site, options, progress)
    for problem in result.problems:
        if problem.warning:
            click.echo(f"Warning: {problem}")
    for line in result.shift or _about_findings(result, options.sensitivity):
        click.echo(line)
    refuse(result.problems)
    if result.model:
        click.echo(f"Adapted model: {result.model}")


def _about_findings(result: "Adaptation", sensitivity: float) -> Iterator[str]:
    for name, gain in result.gains.items():
        if name:
            yield f"{name}:"
        yield from (f"  {line}" if name else line for line in _about_gain(gain, sensitivity))
    for name, why in result.left_alone.items():
        yield f"{name}: its head and threshold stay as they were. {why}"


def _about_gain(gain: "Gain", sensitivity: float) -> Iterator[str]:
    from ocufed.inference.adaptation import figure_text
    from ocufed.inference.gains import about_result, about_sample

    yield from about_sample(gain)
    if gain.figures:
        yield f"  {'':14}{'Before':28}After"
    for metric, (before, after) in gain.figures.items():
        yield f"  {metric:14}{figure_text(before):28}{figure_text(after)}"
    yield from about_result(gain, sensitivity)
