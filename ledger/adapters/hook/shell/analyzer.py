"""Finds every command that a script would run, through wrappers and nested shells."""

import re
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

from tree_sitter import Language, Node, Parser

from ledger.adapters.hook.shell.bash import BashVisitor
from ledger.adapters.hook.shell.command import UNRESOLVED, Command, Dialect, Script
from ledger.adapters.hook.shell.powershell import PowerShellVisitor
from ledger.adapters.hook.shell.wrappers import find_nested_commands
from ledger.errors import InvalidInput

MAX_EXPANDED_CHARACTERS = 2**24


def find_commands(text: str, cwd: Path, dialect: Dialect = "bash") -> list[Command]:
    """List the commands in `text`, from every branch. A wrapper is listed as well as the command that it runs.

    Raises:
        InvalidInput: `text` is nested too deeply, or expands to more than MAX_EXPANDED_CHARACTERS.
    """
    analyzer = Analyzer()
    try:
        analyzer.add_script(Script(text, Command((), cwd), dialect))
    except RecursionError:
        raise InvalidInput("the command is nested too deeply to analyze; split it into several calls") from None
    return list(analyzer.commands)


@cache
def load_grammar(dialect: Dialect) -> Language:
    return Language(import_module(f"tree_sitter_{dialect}").language())


class Analyzer:
    def __init__(self) -> None:
        self.commands: dict[Command, None] = {}
        self.variables: dict[str, str] = {}
        self._character_count = 0

    def add_script(self, script: Script) -> str | None:
        """Add the commands of `script`. Returns its output, if the text determines that."""
        text = script.text.replace(UNRESOLVED, "")
        root = self.parse_script(text, script.dialect)
        visitor = BashVisitor if script.dialect == "bash" else PowerShellVisitor
        output = visitor(self, root, script.parent.cwd).visit(root, script.parent)
        if root.has_error:
            self.add_fragments(text, script.parent.cwd)
        return output

    def add_fragments(self, text: str, cwd: Path | None) -> None:
        """The grammar misreads some valid scripts, so fail closed: any fragment of `text` may be a command."""
        for fragment in re.split(r"[;&|(){}`\n]", re.sub(r"""\\\n|['"\\]""", "", text)):
            self.add_command(Command(tuple(fragment.split()), cwd, stdout="hidden"))

    def add_command(self, command: Command) -> None:
        self.count_characters(sum(map(len, command.words)) + 16 * len(command.words))
        if command in self.commands:
            return
        self.commands[command] = None
        for nested in find_nested_commands(command):
            if isinstance(nested, Script):
                self.add_script(nested._replace(parent=replace(nested.parent, words=())))
            else:
                self.add_command(nested)

    def parse_script(self, text: str, dialect: Dialect) -> Node:
        self.count_characters(len(text))
        return Parser(load_grammar(dialect)).parse(f"{text}\n".encode(errors="replace")).root_node

    def count_characters(self, count: int) -> None:
        self._character_count += count
        if self._character_count > MAX_EXPANDED_CHARACTERS:
            raise InvalidInput(
                f"the command expands to over {MAX_EXPANDED_CHARACTERS:,} characters; split it into several calls"
            )
