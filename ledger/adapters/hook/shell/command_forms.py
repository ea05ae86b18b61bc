"""The forms in which a policy's `command` pattern may name a command."""

from collections.abc import Iterable, Iterator, Sequence

from ledger.adapters.hook.shell.command import UNRESOLVED, Command
from ledger.adapters.hook.shell.git import parse_git_command

MAX_LEADING_WORDS = 32


def list_command_forms(commands: Iterable[Command]) -> list[str]:
    """Each command with and without its path and leading options: `/bin/git -C x push` is also `git push`."""
    forms = (form for command in commands if command.words for form in _list_forms(command))
    return list(dict.fromkeys(" ".join(form).replace(UNRESOLVED, "") for form in forms))


def _list_forms(command: Command) -> Iterator[Sequence[str]]:
    arguments = command.words[1:]
    yield command.words
    yield command.program, *arguments
    if command.program == "git":
        yield "git", *parse_git_command(command).words
        return
    for index in range(1, min(len(arguments), MAX_LEADING_WORDS) + 1):
        if not any(word.startswith("-") for word in arguments[max(index - 2, 0) : index]):
            return  # the word before `index` is neither an option nor an option's value
        yield command.program, *arguments[index:]
