"""One simple command of a script, and its arguments."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

type Dialect = Literal["bash", "powershell"]
type Stdout = Literal["terminal", "pipe", "hidden"]  # the model sees all, perhaps part, or none of the output

UNRESOLVED = "\0"  # precedes an expansion whose value is known only at run time; no real argument can contain it
UNKNOWN_WORD = f"{UNRESOLVED}$_"


class Redirect(NamedTuple):
    target: str
    is_append: bool


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]  # after quote removal, and before pathname expansion
    cwd: Path | None  # None on another host
    stdin: str | None = None  # if the script itself contains it
    redirects: tuple[Redirect, ...] = ()  # files opened for writing
    stdout: Stdout = "terminal"

    @property
    def program(self) -> str:
        return get_program_name(self.words[0]) if self.words else ""


class Script(NamedTuple):
    """Source text that a command passes to a shell. Its commands inherit the directory and streams of `parent`."""

    text: str
    parent: Command
    dialect: Dialect = "bash"


class Arguments(NamedTuple):
    options: dict[str, str]
    operands: list[str]

    def has_option(self, *names: str) -> bool:
        return not self.options.keys().isdisjoint(names)

    def get_option(self, *names: str) -> str | None:
        return next((self.options[name] for name in names if name in self.options), None)


def get_program_name(word: str) -> str:
    return re.split(r"[/\\]", word)[-1].lower().removesuffix(".exe")


def parse_arguments(words: Sequence[str], value_options: Collection[str] = ()) -> Arguments:
    """Split `words` as GNU getopt does. Options outside `value_options` take a value only as `--name=value`."""
    options: dict[str, str] = {}
    operands: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            operands.extend(remaining)
        elif word.startswith("--"):
            name, separator, value = word.partition("=")
            options[name] = next(remaining, "") if name in value_options and not separator else value
        elif word.startswith("-") and word != "-":
            for index, letter in enumerate(word[1:], 2):
                if f"-{letter}" in value_options:
                    options[f"-{letter}"] = word[index:] or next(remaining, "")
                    break
                options[f"-{letter}"] = ""
        else:
            operands.append(word)
    return Arguments(options, operands)


def resolve_path(cwd: Path, word: str) -> Path | None:
    """The path that `word` names from `cwd`, or None if that is known only at run time."""
    word = re.sub(r"^(?:~|\0\$HOME|\0\$\{HOME\})(?=/|$)", lambda _: str(Path.home()), word)
    word = re.sub(r"^\0\$(?:PWD|\{PWD\})(?=/|$)", ".", word)
    return None if UNRESOLVED in word else cwd / word


def change_directory(cwd: Path | None, word: str) -> Path | None:
    """An unresolved `word` leaves `cwd` as it is: most name the root of the same worktree."""
    return cwd and (resolve_path(cwd, word) or cwd)
