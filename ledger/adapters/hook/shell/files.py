"""The files that a command shows, writes or discards, for the programs whose arguments are known."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ledger.adapters.hook.access import AccessMode, FileAccess
from ledger.adapters.hook.patches import find_patch_accesses
from ledger.adapters.hook.shell.command import Command, parse_arguments, resolve_path
from ledger.adapters.hook.shell.git import Discard, get_git_discard

_VIEWERS = ("bat", "cat", "less", "more", "nl")
_PARTIAL_VIEWERS = ("head", "sed", "tail")
_MAX_BRACE_EXPANSIONS = 256


def find_accesses(command: Command) -> Iterator[FileAccess]:
    if not (cwd := command.cwd):
        return
    program, words = command.program, command.words[1:]
    has_literal_output = program in ("echo", "printf") or (program in ("cat", "tee") and command.stdin is not None)
    truncation: AccessMode = "replace" if has_literal_output else "overwrite"
    for target, is_append in command.redirects:
        yield from _find_writes(cwd, [target], "append" if is_append else truncation)

    arguments = parse_arguments(words)
    match program:
        case "apply_patch" | "applypatch":
            yield from find_patch_accesses("\n".join([*words, command.stdin or ""]), cwd)
        case "sed" | "gsed" | "perl" | "ruby" if arguments.has_option("-i", "--in-place"):
            yield from (FileAccess(path, "edit") for path in _expand_paths(cwd, arguments.operands) if path.is_file())
        case "tee" | "sponge":
            mode = "append" if arguments.has_option("-a", "--append") else truncation
            yield from _find_writes(cwd, arguments.operands, mode)
        case "rm" | "unlink" | "shred" | "truncate":
            yield from _find_writes(cwd, parse_arguments(words, ("-s", "--size")).operands, "overwrite")
        case "dd":
            yield from _find_writes(cwd, [word[3:] for word in words if word.startswith("of=")], "overwrite")
        case "cp" | "mv" | "install" | "ln":
            yield from _find_copy_writes(command, cwd)
        case "curl" | "sort":
            output = parse_arguments(words, ("-o", "--output")).get_option("-o", "--output")
            yield from _find_writes(cwd, [output] if output else [], "overwrite")
        case _ if program in (*_VIEWERS, *_PARTIAL_VIEWERS) and command.stdout != "hidden":
            mode = "read" if program in _VIEWERS and command.stdout == "terminal" else "partial_read"
            yield from (FileAccess(path, mode) for path in _expand_paths(cwd, arguments.operands) if path.is_file())


def find_discards(command: Command) -> Iterator[Discard | Path]:
    """Yield what `command` removes without naming each file: git's pathspecs, or directories."""
    if command.program == "git" and (discard := get_git_discard(command)):
        yield discard
    elif command.program == "rm" and command.cwd:
        paths = _expand_paths(command.cwd, parse_arguments(command.words[1:]).operands)
        yield from (path for path in paths if path.is_dir() and not path.is_symlink())


def _find_copy_writes(command: Command, cwd: Path) -> Iterator[FileAccess]:
    arguments = parse_arguments(command.words[1:], ("-t", "--target-directory", "-m", "-S"))
    sources = list(arguments.operands)
    target = arguments.get_option("-t", "--target-directory") or (sources.pop() if sources else "")
    if not sources:  # as in `mv a.{py,txt}`
        *sources, target = _expand_braces(target)
    if not sources or not (destination := resolve_path(cwd, target)):
        return
    source_paths = list(_expand_paths(cwd, sources))
    is_directory = destination.is_dir() or target.endswith("/")
    for path in [destination / source.name for source in source_paths] if is_directory else [destination]:
        if _is_writable_file(path):
            yield FileAccess(path, "overwrite")
    if command.program == "mv":
        yield from (FileAccess(path, "edit") for path in source_paths if path.is_file())


def _find_writes(cwd: Path, words: Iterable[str], mode: AccessMode) -> Iterator[FileAccess]:
    return (FileAccess(path, mode) for path in _expand_paths(cwd, words) if _is_writable_file(path))


def _expand_paths(cwd: Path, words: Iterable[str]) -> Iterator[Path]:
    for word in words:
        if (path := resolve_path(cwd, word)) and os.path.lexists(path):
            yield path
            continue
        for pattern in _expand_braces(word):
            if not (path := resolve_path(cwd, pattern)):
                continue
            if re.search(r"[*?]", pattern):
                relative = path.relative_to(cwd) if path.is_relative_to(cwd) else path
                yield from (cwd / match for match in glob.iglob(str(relative), root_dir=cwd))  # noqa: PTH207
            else:
                yield path


def _expand_braces(word: str) -> list[str]:
    words = [""]
    for index, part in enumerate(re.split(r"\{([^{},]*,[^{}]*)\}", word)):
        alternatives = part.split(",") if index % 2 else [part]
        words = [prefix + suffix for prefix in words for suffix in alternatives][:_MAX_BRACE_EXPANSIONS]
    return words


def _is_writable_file(path: Path) -> bool:
    """Whether `path` is a regular file, or would become one. /dev/stdout may link to the hook's own output."""
    return not path.is_relative_to("/dev") and (path.is_file() or not path.exists())
