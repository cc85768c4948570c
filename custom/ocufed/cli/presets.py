from pathlib import Path

import click


@click.command()
@click.argument("name", required=False)
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="FILE", help="Copy the preset to this new file."
)
def presets(name: str | None, out: Path | None) -> None:
    """List the preset studies, show the one called NAME, or copy it out for editing."""
    from ocufed.actions.presets import copy_preset, find_preset, list_presets

    if out:
        click.echo(f"Wrote {copy_preset(name, out)}")
    elif name is not None:
        click.echo(find_preset(name).text, nl=False)
    else:
        for preset in list_presets():
            click.echo(f"{preset.name:24}{preset.summary}")
