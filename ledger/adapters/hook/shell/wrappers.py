"""Programs that run other commands: shells, and wrappers such as `sudo`, `xargs` and `find -exec`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile, takewhile

from ledger.adapters.hook.shell.command import UNKNOWN_WORD, Command, Script, change_directory, parse_arguments
from ledger.adapters.hook.shell.git import parse_git_command

SHELLS = ("ash", "bash", "dash", "fish", "ksh", "sh", "zsh")
# Each wrapper, with the number of operands that precede the command.
WRAPPERS = {
    **dict.fromkeys(["builtin", "command", "coproc", "exec", "noglob", "time"], 0),
    **dict.fromkeys(["busybox", "caffeinate", "doas", "env", "ionice", "nice", "nohup", "setsid", "stdbuf"], 0),
    **dict.fromkeys(["bunx", "chronic", "npx", "parallel", "strace", "sudo", "unbuffer", "uvx", "watch", "xargs"], 0),
    **dict.fromkeys(["chrt", "flock", "gtimeout", "ssh", "taskset", "timeout"], 1),
}
# These are wrappers only after one of _LAUNCH_SUBCOMMANDS.
LAUNCHERS = ("bundle", "conda", "direnv", "mise", "npm", "pdm", "pipenv", "pixi", "pnpm", "poetry", "uv", "yarn")

_LAUNCH_SUBCOMMANDS = ("dlx", "exec", "run", "x")
_JOINING_WRAPPERS = ("parallel", "ssh", "watch")  # these join their arguments into a script
_TEXT_PROGRAMS = ("echo", "grep", "man", "printf", "rg")  # never the value of an option
_PREFIX = re.compile(r"(?:[!{]|if|then|elif|else|while|until|do)$|\w+\+?=")


def find_nested_commands(command: Command) -> Iterator[Command | Script]:
    """Yield what `command` itself would run, one level deep."""
    program, arguments = command.program, command.words[1:]
    if command.words and _PREFIX.match(command.words[0]):
        yield replace(command, words=tuple(dropwhile(_PREFIX.match, command.words)))
    elif program in (*SHELLS, "source", ".", "su", "runuser", "script"):
        yield from _find_shell_scripts(command)
    elif program in ("eval", "trap"):
        yield Script(" ".join(dropwhile("--".__eq__, arguments)), command)
    elif program in ("iex", "invoke-expression", "pwsh", "powershell", "cmd"):
        starts = (index for index, word in enumerate(arguments, 1) if word.lower() in ("-c", "-command", "/c"))
        yield Script(" ".join(arguments[next(starts, 0) :]) or command.stdin or "", command, "powershell")
    elif program == "find":
        for index, word in enumerate(arguments, 1):
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                words = takewhile(lambda each: each not in (";", "+"), arguments[index:])
                yield replace(command, words=tuple(each.replace("{}", UNKNOWN_WORD) for each in words))
    elif program == "git":
        yield from _find_git_scripts(command)
    elif program in WRAPPERS and not (program == "command" and arguments[:1] in (("-v",), ("-V",))):
        yield from _find_wrapped_commands(command, WRAPPERS[program])
    elif program in LAUNCHERS and (subcommands := [word for word in arguments if word in _LAUNCH_SUBCOMMANDS]):
        wrapper = replace(command, words=(program, *arguments[arguments.index(subcommands[0]) + 1 :]))
        yield from _find_wrapped_commands(wrapper, operand_count=int(program == "direnv"))
        if "--" in arguments:
            yield _drop_words(command, command.words.index("--") + 1)


def _find_shell_scripts(command: Command) -> Iterator[Script]:
    arguments = parse_arguments([word for word in command.words[1:] if word[:1] != "+"], ("-o", "-O", "--command"))
    if script := arguments.get_option("--command"):
        yield Script(script, command)
    elif arguments.has_option("-c") or arguments.operands:
        # Without -c, an operand is a file name, or the output of a process substitution.
        yield from (Script(operand, command) for operand in arguments.operands[:2])
    reads_stdin = arguments.has_option("-s") or arguments.operands in ([], ["-"], ["/dev/stdin"])
    if command.stdin and reads_stdin:
        yield Script(command.stdin, replace(command, stdin=None))


def _find_git_scripts(command: Command) -> Iterator[Command | Script]:
    git = parse_git_command(command)
    parent = replace(command, cwd=git.cwd)
    if git.words:
        if alias := git.aliases.get(git.words[0]):
            yield Script(" ".join([alias[1:] if alias.startswith("!") else f"git {alias}", *git.words[1:]]), parent)
        elif git.words[0] == "rebase":
            yield Script(parse_arguments(git.words, ("-x", "--exec")).get_option("-x", "--exec") or "", parent)
        elif git.words[:2] in (("submodule", "foreach"), ("bisect", "run")):
            yield Script(" ".join(dropwhile(lambda word: word.startswith("-"), git.words[2:])), parent)


def _find_wrapped_commands(command: Command, operand_count: int) -> Iterator[Command | Script]:
    """Wrappers' options are not listed here, so the word after an option is tried as a value and as the program."""
    program, words = command.program, command.words
    if program == "ssh":
        command = replace(command, cwd=None)
    for index, word in enumerate(words[1:], 1):
        previous = words[index - 1]
        if word.startswith("-") or _PREFIX.match(word):
            continue
        if (program, previous) in (("env", "-C"), ("env", "--chdir"), ("sudo", "-D"), ("uv", "--directory")):
            command = replace(command, cwd=change_directory(command.cwd, word))
        is_script = program in _JOINING_WRAPPERS or (program, previous) in (("env", "-S"), ("flock", "-c"))
        if is_script:
            yield Script(" ".join(each for each in words[index:] if each != ":::"), command)
        else:
            yield from _add_input_arguments(command, index) if program == "xargs" else [_drop_words(command, index)]
        may_be_value = previous.startswith("-") and previous != "--" and "=" not in previous
        if word in _TEXT_PROGRAMS or not (may_be_value or operand_count):
            return
        operand_count -= not may_be_value
    if program == "ssh" and command.stdin:
        yield Script(command.stdin, replace(command, stdin=None))


def _drop_words(command: Command, count: int) -> Command:
    return replace(command, words=command.words[count:])


def _add_input_arguments(xargs: Command, index: int) -> Iterator[Command]:
    """The commands that `xargs` builds from its input, if the program is at `index`."""
    words = xargs.words[index:]
    items = UNKNOWN_WORD if xargs.stdin is None else xargs.stdin
    if placeholder := parse_arguments(xargs.words[1:index], ("-I",)).get_option("-I"):
        for line in items.splitlines():
            yield replace(xargs, words=tuple(word.replace(placeholder, line) for word in words), stdin=None)
    else:
        yield replace(xargs, words=(*words, *items.split()), stdin=None)
