"""Walks a tree-sitter-powershell syntax tree. File cmdlets are also reported as their POSIX equivalents."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tree_sitter import Node

from ledger.adapters.hook.shell.bash import get_text
from ledger.adapters.hook.shell.command import UNRESOLVED, Command, Redirect, change_directory

if TYPE_CHECKING:
    from ledger.adapters.hook.shell.analyzer import Analyzer

_POSIX_EQUIVALENTS = {
    "set-location": ("cd",),
    "push-location": ("cd",),
    "get-content": ("cat",),
    "set-content": ("tee",),
    "out-file": ("tee",),
    "add-content": ("tee", "-a"),
    "remove-item": ("rm", "-r"),
    "copy-item": ("cp",),
    "move-item": ("mv",),
    "start-process": (),
}
_OPERAND_PARAMETERS = ("-path", "-literalpath", "-filepath", "-destination", "-argumentlist")
_VALUE_PARAMETERS = ("-value", "-encoding", "-inputobject", "-erroraction", "-totalcount", "-tail", "-workingdirectory")


class PowerShellVisitor:
    def __init__(self, analyzer: Analyzer, root: Node, cwd: Path | None) -> None:
        self._analyzer, self._cwd = analyzer, cwd

    def visit(self, node: Node, context: Command) -> None:
        """Add the commands under `node`. Cmdlets filter output in many ways, so none counts as shown whole."""
        for child in node.named_children:
            self.visit(child, context)
        if node.type != "command" or not (name := node.child_by_field_name("command_name")):
            return
        elements = node.child_by_field_name("command_elements")
        words, redirects = [_remove_quotes(get_text(name))], []
        for element in elements.named_children if elements else ():
            if element.type == "redirection":
                if match := re.fullmatch(r"[\d*]?(>>?)\s*([^&].*)", get_text(element).strip()):
                    redirects.append(Redirect(_remove_quotes(match[2]), is_append=match[1] == ">>"))
            elif element.type == "array_literal_expression":
                words += (_remove_quotes(get_text(item)) for item in element.named_children)
            elif element.type != "command_argument_sep":
                words.append(_remove_quotes(get_text(element)))
        command = Command(tuple(words), self._cwd, None, (*context.redirects, *redirects), "pipe")
        equivalent = _translate_cmdlet(command)
        self._analyzer.add_command(command)
        self._analyzer.add_command(equivalent)
        if equivalent.program == "cd":
            self._cwd = change_directory(self._cwd, equivalent.words[-1])


def _remove_quotes(text: str) -> str:
    if text.startswith("'"):
        return text[1:-1].replace("''", "'")
    return re.sub(r"`(.)", r"\1", text.strip('"')).replace("$", f"{UNRESOLVED}$")


def _translate_cmdlet(command: Command) -> Command:
    if (program := _POSIX_EQUIVALENTS.get(command.program)) is None:
        return command
    operands, remaining = [], iter(command.words[1:])
    for word in remaining:
        if word.lower() in _VALUE_PARAMETERS:
            next(remaining, "")
        elif word.lower() == "-append":
            program = (*program, "-a")
        elif word.lower() in _OPERAND_PARAMETERS:
            operands.append(next(remaining, ""))
        elif not word.startswith("-"):
            operands.append(word)
    if not program:
        return replace(command, words=tuple(" ".join(operands).replace(",", " ").split()))
    paths = [operand.replace("\\", "/") for operand in operands]
    return replace(command, words=(*program, *(paths[:1] if program[0] == "tee" else paths)))
