"""Showing a task's progress on the standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click
from tqdm import tqdm

from site_data_prep.progress import Progress, Step


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield a callback that draws a bar for each step that is counted, and prints the others."""
    bars: dict[str, tqdm] = {}
    # A log file gets a new line for every update of the bar.
    interval = 0.1 if sys.stderr.isatty() else 5

    def show(step: Step) -> None:
        if not step.total:
            click.echo(step.doing, err=True)
            return
        if step.doing not in bars:
            bars[step.doing] = tqdm(desc=step.doing, total=step.total, unit="", mininterval=interval)
        bar = bars[step.doing]
        bar.update(step.done - bar.n)
        if step.done == step.total:
            bars.pop(step.doing).close()

    try:
        yield show
    finally:
        for bar in bars.values():
            bar.close()
