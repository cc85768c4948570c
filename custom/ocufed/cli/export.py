"""`ocufed export`."""

from pathlib import Path

import click

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("model", type=_PATH)
@click.option("--out", type=_PATH, metavar="FILE", required=True, help="The file to write. It must be new.")
def export(model: Path, out: Path) -> None:
    """Write a trained model as ONNX, with a model card.

    The file is written only if ONNX Runtime gives PyTorch's probabilities to 1e-4.
    With --out NEW.safetensors, it writes an Ocufed model instead, which needs no other file of its run.
    """
    from ocufed.inference import export as exporting

    if out.suffix == ".safetensors":
        exporting.export_whole(model, out)
        click.echo(f"Model: {out}")
        return
    card = exporting.export(model, out)
    click.echo(f"ONNX model: {out}\nModel card: {card}")
