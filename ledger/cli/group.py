"""The top-level click group. A command's module is imported only when that command runs."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from ledger.cli.help_text import COMMANDS, format_help
from ledger.errors import InvalidInput, LedgerError
from ledger.extras import MissingExtra
from ledger.text import escape_unprintable

_MODULES = {name: module for section in COMMANDS.values() for name, (module, _) in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _MODULES.get(cmd_name)
        return getattr(import_module(f"ledger.cli.{module}"), cmd_name) if module else None

    def get_help(self, ctx: click.Context) -> str:
        return format_help()

    def invoke(self, ctx: click.Context) -> Any:
        """Exit 1 for a refusal or a failed check, 2 for bad input."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits without a message
        except (LedgerError, MissingExtra, OSError) as error:
            click.echo(f"Error: {escape_unprintable(str(error))}", err=True)
            sys.exit(2 if isinstance(error, InvalidInput | MissingExtra | OSError) else 1)


@click.group(
    "ledger", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option("--home", metavar="DIRECTORY")
@click.version_option(package_name="evidence-ledger")
def group(home: str | None) -> None:
    if home:
        os.environ["LEDGER_HOME"] = home
