"""The `ledger` command. `--help` and `hook` must start quickly, so they do not import click."""

import os
import sys


def main() -> None:
    arguments, home = sys.argv[1:], None
    if arguments[:1] == ["--home"] and len(arguments) > 2:
        _, home, *arguments = arguments
    has_streams = sys.stdin and sys.stdout and sys.stderr

    if arguments in (["--help"], ["-h"]):
        from contextlib import suppress

        from ledger.cli.help_text import format_help

        with suppress(BrokenPipeError):
            os.write(1, f"{format_help()}\n".encode())
    elif arguments == ["hook"] and has_streams and not sys.stdin.isatty():
        from ledger.adapters.hook.warm.client import run_hook

        if home:
            os.environ["LEDGER_HOME"] = home
        sys.exit(run_hook())
    else:
        from ledger.cli.group import group

        group(prog_name="ledger")
