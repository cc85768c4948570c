"""Asking before a step that a slip must not take."""

import sys

import click


def confirm(question: str) -> None:
    """Ask the question, and end the command unless the answer is yes."""
    click.echo(f"{question} [y/N] ", nl=False)
    answer = sys.stdin.readline()
    if not answer:
        raise click.ClickException("There was no answer, so nothing was changed. A script must pass --yes.")
    if answer.strip().casefold() not in ("y", "yes"):
        raise click.ClickException("Nothing was changed.")
