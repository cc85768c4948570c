"""Options that several commands share."""

from pathlib import Path

import click


def unquoted(typed: str) -> str:
    """Return an option's text without the single quotes that Windows' command prompt passes on."""
    return typed[1:-1] if len(typed) > 1 and typed[0] == typed[-1] == "'" else typed


def _named_folders(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, Path]:
    folders: dict[str, Path] = {}
    form = str(option.metavar).replace("SITE", "FOLDER")
    for value in values:
        name, _, folder = value.partition("=")
        if not (name and folder):
            raise click.BadParameter(f"'{value}' is not of the form {form}.")
        if name in folders:
            raise click.BadParameter(f"'{name}' is given twice.")
        # A shell does not expand the tilde after an equals sign.
        folders[name] = Path(folder).expanduser()
    return folders


sites = click.option(
    "--site",
    "sites",
    multiple=True,
    metavar="NAME=SITE",
    callback=_named_folders,
    help="A site of the study, and its folder from `ocufed prepare`.",
)
public = click.option(
    "--public",
    multiple=True,
    metavar="NAME=SITE",
    callback=_named_folders,
    help="A public set for pretraining or a private head, and its folder from `ocufed prepare`.",
)
changes = click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting of the study, such as train.rounds=2.",
)
init = click.option(
    "--init", type=click.Path(path_type=Path), metavar="MODEL", help="Start from another study's model file."
)
given = click.option(
    "--given",
    multiple=True,
    metavar="ARM=MODEL",
    callback=_named_folders,
    help="The finished model that an arm of strategy `given` tests.",
)
run = click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="RUN", help="A new folder."
)
resume = click.option("--resume", is_flag=True, help="Continue the run in RUN from its last finished round.")
min_cell = click.option(
    "--min-cell", type=click.IntRange(min=1), help="The sites' minimum cell size, in patients."
)
