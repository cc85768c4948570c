import signal
from pathlib import Path

import click

from ocufed.cli import options


@click.command()
@options.sites
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="For the kits.")
@click.option(
    "--port", type=click.IntRange(1024, 65535), default=8002, show_default=True, help="The server's."
)
def poc(sites: dict[str, Path], out: Path, port: int) -> None:
    """Run FLARE's real server and sites on this machine's loopback, until Ctrl-C."""
    from ocufed.federation.kit.poc import run_poc

    if not sites:
        raise click.UsageError("Give each site with --site NAME=SITE.")
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        run_poc(sites, out, port, click.echo)
    except KeyboardInterrupt:
        click.echo("Stopped. The same command starts them again.")
