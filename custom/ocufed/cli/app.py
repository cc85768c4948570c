"""`ocufed app`."""

import threading
import webbrowser
from pathlib import Path

import click


@click.command()
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    default=lambda: Path.home() / "Ocufed",
    metavar="DIR",
    help="Where the app keeps its sites and records.  [default: Ocufed, in your user folder]",
)
@click.option(
    "--kit",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="KIT",
    help="This hospital's kit, to read and approve its studies.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: any free one]")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def app(home: Path, kit: Path | None, port: int, no_browser: bool) -> None:
    """Do a hospital's whole part in a browser, on this computer alone.

    It prints an address with a secret that is new at each start. Ctrl+C ends it.
    """
    from ocufed.app.server import listening

    with listening(home, kit, port) as server:
        click.echo(server.address)
        if not no_browser:
            # Some browsers hold the call until they close.
            threading.Thread(target=webbrowser.open, args=[server.address], daemon=True).start()
        server.run()
