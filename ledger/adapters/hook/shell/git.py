"""Git command lines, and the uncommitted changes that they discard."""

from pathlib import Path
from typing import NamedTuple

from ledger.adapters.hook.shell.command import UNRESOLVED, Command, change_directory, parse_arguments

_GLOBAL_VALUE_OPTIONS = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")
_VALUE_OPTIONS = {
    "checkout": ("-b", "-B", "--orphan"),
    "clean": ("-e", "--exclude"),
    "restore": ("-s", "--source"),
    "stash": ("-m", "--message"),
    "switch": ("-c", "-C"),
}
_WHOLE_WORKTREE = (":/",)


class GitCommand(NamedTuple):
    cwd: Path | None
    aliases: dict[str, str]  # those defined with -c
    words: tuple[str, ...]  # from the subcommand on


class Discard(NamedTuple):
    """The uncommitted changes that match git's `pathspecs` in `cwd`."""

    cwd: Path
    pathspecs: tuple[str, ...] = _WHOLE_WORKTREE
    has_tracked: bool = True
    has_untracked: bool = False
    has_ignored: bool = False


def parse_git_command(command: Command) -> GitCommand:
    cwd = command.cwd
    aliases: dict[str, str] = {}
    remaining = iter(command.words[1:])
    for word in remaining:
        if not word.startswith("-"):
            return GitCommand(cwd, aliases, (word, *remaining))
        option, _, value = word.partition("=")
        if word in _GLOBAL_VALUE_OPTIONS:
            value = next(remaining, "")
        if option in ("-C", "--work-tree"):
            cwd = change_directory(cwd, value)
        elif option == "-c" and value.startswith("alias."):
            name, _, aliases[name] = value.removeprefix("alias.").partition("=")
    return GitCommand(cwd, aliases, ())


def get_git_discard(command: Command) -> Discard | None:
    """What the git `command` would remove from the worktree, or None if it keeps uncommitted changes."""
    cwd, _, words = parse_git_command(command)
    if not cwd or not words:
        return None
    arguments = parse_arguments(words[1:], _VALUE_OPTIONS.get(words[0], ()))
    has_option, operands = arguments.has_option, arguments.operands
    is_forced = has_option("-f", "--force", "--discard-changes")

    def make_pathspecs(paths: list[str], default: tuple[str, ...] = _WHOLE_WORKTREE) -> tuple[str, ...]:
        is_unresolved = has_option("--pathspec-from-file") or any(UNRESOLVED in path or "{" in path for path in paths)
        return _WHOLE_WORKTREE if is_unresolved else tuple(filter(None, paths)) or default

    match words[0]:
        case "reset" if has_option("--hard", "--merge"):
            return Discard(cwd)
        case "switch" | "checkout-index" if is_forced:
            return Discard(cwd)
        case "read-tree" if has_option("--reset") and has_option("-u"):
            return Discard(cwd)
        case "am" | "cherry-pick" | "merge" | "rebase" | "revert" if has_option("--abort", "--skip"):
            return Discard(cwd)
        case "checkout":
            if (
                is_forced
                and "--" not in words
                and not any((cwd / operand).exists(follow_symlinks=False) for operand in operands)
            ):
                return Discard(cwd)
            is_branch = "--" not in words and len(operands) == 1 and UNRESOLVED in operands[0]
            if (operands and not is_branch) or has_option("-p", "--patch", "--pathspec-from-file"):
                return Discard(cwd, make_pathspecs(operands))  # as a pathspec, a branch name matches no file
        case "restore" if has_option("-W", "--worktree") or not has_option("-S", "--staged"):
            return Discard(cwd, make_pathspecs(operands))
        case "rm" if is_forced and not has_option("--cached", "-n", "--dry-run"):
            return Discard(cwd, make_pathspecs(operands))
        case "clean" if not has_option("-n", "--dry-run"):
            exclusion = arguments.get_option("-e", "--exclude")
            pathspecs = (
                *make_pathspecs(operands, (".",)),
                *([f":(exclude){exclusion.strip('/')}"] if exclusion and UNRESOLVED not in exclusion else []),
            )
            return Discard(cwd, pathspecs, False, not has_option("-X"), has_option("-x", "-X"))
        case "stash" if operands[:1] in (["push"], ["save"]) or not words[1:] or words[1].startswith("-"):
            paths = [] if operands[:1] == ["save"] else operands[operands[:1] == ["push"] :]
            has_untracked = has_option("-u", "--include-untracked", "-a", "--all")
            return Discard(cwd, make_pathspecs(paths), True, has_untracked, has_option("-a", "--all"))
        case "worktree" if is_forced and operands[:1] == ["remove"]:
            return Discard(change_directory(cwd, operands[-1]) or cwd, has_untracked=True)
    return None
