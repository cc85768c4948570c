"""The command group, and the place where an error becomes a message."""

from importlib import import_module
from typing import Any

import click

from ocufed.errors import OcufedError
from ocufed.version import __version__
from site_data_prep.errors import PrepError

# Each is a module of this package that holds a command of the same name.
COMMANDS = (
    "demo",
    "app",
    "prepare",
    "partition",
    "withdraw",
    "presets",
    "weights",
    "check",
    "simulate",
    "validate",
    "job",
    "poc",
    "site",
    "report",
    "adapt",
    "predict",
    "screen",
    "export",
)
_UNIX_MODULES = ("fcntl", "resource", "pwd", "grp", "termios")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"ocufed.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (OcufedError, PrepError, OSError) as error:
            raise click.ClickException(str(error)) from None
        except ModuleNotFoundError as error:
            if error.name not in _UNIX_MODULES:
                raise
            raise click.ClickException(
                f"`ocufed {ctx.invoked_subcommand}` needs Linux, or WSL on Windows. "
                "prepare, predict, adapt and withdraw do not."
            ) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ocufed")
def main() -> None:
    """Train and validate eye-disease models across hospitals. No photograph leaves its hospital.

    Research software, not a medical device.
    """
