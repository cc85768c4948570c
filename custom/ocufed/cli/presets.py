from pathlib import Path

import click


@click.command()
@click.argument("name", required=False)
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="FILE", help="Copy the preset to this new file."
)
def presets(name: str | None, out: Path | None) -> None:
    """List the preset studies, show the one called NAME, or copy it out for editing."""
    from ocufed.errors import OcufedError
    from ocufed.study.loading import preset_files

    texts = {preset: path.read_text(encoding="utf-8") for preset, path in preset_files().items()}
    if name is None and out is None:
        for preset, text in texts.items():
            click.echo(f"{preset:24}{text.splitlines()[0].removeprefix('# ')}")
    elif name is None or name not in texts:
        raise OcufedError(f"Name one of the presets: {', '.join(texts)}.")
    elif out is None:
        click.echo(texts[name], nl=False)
    elif out.exists():
        raise OcufedError(f"{out} exists already, and was left as it is. Choose another --out.")
    else:
        out.write_text(texts[name], encoding="utf-8")
        click.echo(f"Wrote {out}")
