"""Options that several commands take."""

from collections.abc import Callable

import click

Command = Callable[..., None]
Option = Callable[[Command], Command]

public_key_option = click.option(
    "--public-key", metavar="KEY", help="Grant a key that was created on another host, instead of a new one."
)


def combine_options(*options: Option) -> Option:
    """Return one decorator that applies `options`, which `--help` lists in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
