"""Walks a tree-sitter-bash syntax tree. It runs nothing, and tracks only literal variables, input and `cd`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tree_sitter import Node

from ledger.adapters.hook.shell.command import (
    UNKNOWN_WORD,
    UNRESOLVED,
    Command,
    Redirect,
    Script,
    Stdout,
    change_directory,
)

if TYPE_CHECKING:
    from ledger.adapters.hook.shell.analyzer import Analyzer

MAX_LOOP_ITERATIONS = 64  # of nested loops together; past it, the loop variable is unresolved

_FIELD_SEPARATOR = "\x1f"  # stands for the white space in an unquoted expansion
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_EXPANSION = re.compile(r"\\[$`\\\n]|`(?:\\.|[^`\\])*`|\$\(|\$\w+|\$\{\w+\}", re.DOTALL)


def get_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


class BashVisitor:
    """Each `context` is a Command without words, which holds the streams that a statement inherits."""

    def __init__(self, analyzer: Analyzer, root: Node, cwd: Path | None) -> None:
        self._analyzer, self._cwd = analyzer, cwd
        self._source = b" " * root.start_byte + (root.text or b"")
        self._previous_directories: list[Path | None] = []
        self._iteration_count = 1

    def visit(self, node: Node, context: Command, redirects: Sequence[Node] = ()) -> str | None:
        """Add the commands under `node`, and return their output if it is literal.

        The grammar attaches `redirects` to a whole list or pipeline, and the shell to its last command.
        """
        match node.type:
            case "redirected_statement":
                body = node.child_by_field_name("body")
                own_redirects = [child for child in node.named_children if child.type in _REDIRECTS]
                return (
                    self.visit(body, context, [*own_redirects, *redirects])
                    if body
                    else self._visit_command(node, context)
                )
            case "list":
                statements: list[Node] = []
                while node.type == "list":  # left-nested, and may be longer than the recursion limit
                    node, *right = node.named_children
                    statements += reversed(right)
                last, *others = *statements, node
                outputs = [self.visit(statement, context) for statement in reversed(others)]
                return _join_outputs([*outputs, self.visit(last, context, redirects)])
            case "pipeline" | "negated_command" if node.named_children:
                *sources, last = node.named_children
                for source in sources:
                    output = self.visit(source, replace(context, redirects=(), stdout=_get_pipe_target(context)))
                    context = replace(context, stdin=output)
                return self.visit(last, context, redirects)
            case _ if redirects or node.type == "command":
                return self._visit_command(node, context, redirects)
            case "variable_assignment" if name := node.child_by_field_name("name"):
                value = node.child_by_field_name("value")
                self._analyzer.variables[get_text(name)] = self._expand_word(value, is_quoted=True) if value else ""
                return ""
            case "for_statement":
                self._visit_loop(node, context)
                return None
            case "command_substitution" | "process_substitution":
                self._expand_word(node)
                return None
        cwd = self._cwd
        outputs = [self.visit(child, context) for child in node.named_children]
        if node.type == "subshell":
            self._cwd = cwd
        return _join_outputs(outputs)

    def _visit_command(self, node: Node, context: Command, outer_redirects: Sequence[Node] = ()) -> str | None:
        is_simple = node.type in ("command", "redirected_statement")
        children = node.named_children if is_simple else []
        word_nodes = [child for child in children if child.type not in _REDIRECTS]
        redirects = [*(child for child in children if child.type in _REDIRECTS), *outer_redirects]
        # What follows `<<EOF` on its line is parsed as part of the redirect.
        tails = [child for each in redirects if each.type == "heredoc_redirect" for child in each.named_children]
        own_context = context
        if any(tail.type == "pipeline" for tail in tails):
            own_context = replace(context, redirects=(), stdout=_get_pipe_target(context))
        for redirect in [*redirects, *(tail for tail in tails if tail.type in _REDIRECTS)]:
            own_context = self._apply_redirect(redirect, own_context, word_nodes)

        output = None if is_simple else self.visit(node, own_context)
        for words in self._split_commands(word_nodes) if is_simple else ():
            command = replace(own_context, words=words, cwd=self._cwd)
            self._analyzer.add_command(command)
            self._track_directory(command)
            output = _get_literal_output(command)
        for tail in tails:
            if tail.type == "pipeline":
                output = self.visit(tail, replace(context, stdin=output))
            elif tail.type not in _REDIRECTS and not tail.type.startswith("heredoc_") and tail not in word_nodes:
                self.visit(tail, context)
        return output

    def _apply_redirect(self, node: Node, context: Command, word_nodes: list[Node]) -> Command:
        """Arguments that follow a redirect are parsed as part of it, and are moved to `word_nodes`."""
        if node.type == "herestring_redirect":
            return replace(context, stdin=self._expand_word(node.named_children[-1], is_quoted=True))
        if node.type == "heredoc_redirect":
            word_nodes += node.children_by_field_name("argument")
            return replace(context, stdin=self._read_heredoc(node))
        if not (destinations := node.children_by_field_name("destination")):
            return context
        word_nodes += destinations[1:]
        operator = self._source[node.start_byte : destinations[0].start_byte].decode().strip()
        target = self._expand_word(destinations[0], is_quoted=True)
        if destinations[0].type == "process_substitution":
            return replace(context, stdin=target) if operator == "<" else context
        if ">" not in operator:
            return replace(context, stdin=None)
        if operator.endswith("&") and re.fullmatch(r"\d+|-", target):
            return context
        redirects = (*context.redirects, Redirect(target, is_append=">>" in operator))
        return replace(context, redirects=redirects, stdout="hidden" if operator[0] in ">&1" else context.stdout)

    def _read_heredoc(self, node: Node) -> str:
        parts = {child.type: child for child in node.children}
        delimiter = get_text(parts["heredoc_start"]) if "heredoc_start" in parts else ""
        if re.search(r"[;&|<>)]", delimiter):  # the grammar took the operator in `<<EOF;` for part of the delimiter
            self._analyzer.add_fragments(get_text(node), self._cwd)
        if not (body := parts.get("heredoc_body")):
            return ""
        start = self._source.rfind(b"\n", 0, body.start_byte) + 1  # the node omits leading white space
        text = self._source[start : body.end_byte].decode(errors="replace")
        if "<<-" in parts:
            text = re.sub(r"(?m)^\t+", "", text)
        is_quoted = re.search(r"""['"\\]""", delimiter)
        return text if is_quoted else "".join(self._expand_heredoc(text))

    def _expand_heredoc(self, text: str) -> Iterator[str]:
        """The grammar misses backquotes in a here-document, and substitutions after leading white space."""
        index = 0
        while match := _EXPANSION.search(text, index):
            yield text[index : match.start()]
            index = match.end()
            if match[0] == "$(":
                while index := text.find(")", index) + 1:
                    if not self._analyzer.parse_script(text[match.start() : index], "bash").has_error:
                        break
                index = index or len(text)
                yield self._substitute_command(text[match.end() : index - 1])
            elif match[0].startswith("`"):
                yield self._substitute_command(match[0][1:-1])
            else:
                yield self._get_variable(match[0]) if match[0].startswith("$") else match[0][1:].strip("\n")
        yield text[index:]

    def _split_commands(self, nodes: list[Node]) -> Iterator[tuple[str, ...]]:
        """The grammar can join the next line to a command, and splits a word at a line continuation."""
        words: list[str] = []
        end = None
        for node in nodes:
            gap = b" " if end is None else self._source[end : node.start_byte].replace(b"\\\n", b"")
            if b"\n" in gap or get_text(node).startswith("\n"):
                yield tuple(words)
                words = []
            text = self._expand_word(node)
            if not gap and words:
                text = words.pop() + text
            words += filter(None, text.split(_FIELD_SEPARATOR)) if _FIELD_SEPARATOR in text else [text]
            end = node.end_byte
        yield tuple(words)

    def _expand_word(self, node: Node, *, is_quoted: bool = False) -> str:
        text = get_text(node)
        match node.type:
            case "raw_string":
                return text[1:-1]
            case "ansi_c_string":
                return _decode_escapes(text[2:-1])
            case "string":
                parts, index = [], node.start_byte + 1
                for child in node.named_children:
                    if child.type != "string_content":
                        start = max(index, self._source.find(get_text(child).lstrip().encode(), child.start_byte))
                        parts += [self._get_quoted_text(index, start), self._expand_word(child, is_quoted=True)]
                        index = child.end_byte
                return "".join(parts) + self._get_quoted_text(index, node.end_byte - 1)
            case "concatenation" | "command_name" | "translated_string":
                return "".join(self._expand_word(child, is_quoted=is_quoted) for child in node.named_children)
            case "variable_assignment" if value_node := node.child_by_field_name("value"):
                return f"{text.partition('=')[0]}={self._expand_word(value_node, is_quoted=True)}"
            case "simple_expansion" | "expansion" if re.fullmatch(r"\s*\$(\w+|\{\w+\})", text):
                value = self._get_variable(text.strip())
            case "command_substitution" if text.lstrip().startswith("`"):
                value = self._substitute_command(re.sub(r"\\([$`\\])", r"\1", text.strip()[1:-1]))
            case "command_substitution" | "process_substitution":
                cwd, context = self._cwd, Command((), self._cwd, stdout="hidden")
                output = _join_outputs([self.visit(child, context) for child in node.named_children])
                value, self._cwd = UNKNOWN_WORD if output is None else output.rstrip("\n"), cwd
                is_quoted |= node.type == "process_substitution"
            case _ if node.named_children:
                self.visit(node, Command((), self._cwd, stdout="hidden"))
                return UNKNOWN_WORD
            case _:
                return re.sub(r"\\(.)", r"\1", text.replace("\\\n", "").lstrip("\n"))
        self._analyzer.count_characters(len(value))
        return value if is_quoted else re.sub(r"\s+", _FIELD_SEPARATOR, value)

    def _get_quoted_text(self, start: int, end: int) -> str:
        return re.sub(r'\\\n|\\([$`"\\])', r"\1", self._source[start:end].decode(errors="replace"))

    def _get_variable(self, expansion: str) -> str:
        return self._analyzer.variables.get(expansion.strip("${}"), UNRESOLVED + expansion)

    def _substitute_command(self, text: str) -> str:
        output = self._analyzer.add_script(Script(text, Command((), self._cwd, stdout="hidden")))
        return UNKNOWN_WORD if output is None else output.rstrip("\n")

    def _visit_loop(self, node: Node, context: Command) -> None:
        name, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        values = [word for words in self._split_commands(node.children_by_field_name("value")) for word in words]
        if not 0 < len(values) * self._iteration_count <= MAX_LOOP_ITERATIONS:
            values = [UNKNOWN_WORD]
        self._iteration_count *= len(values)
        for value in values:
            if name and body:
                self._analyzer.variables[get_text(name)] = value
                self.visit(body, context)
        self._iteration_count //= len(values)

    def _track_directory(self, command: Command) -> None:
        if command.program == "popd" or command.words == ("cd", "-"):
            self._cwd = self._previous_directories.pop() if self._previous_directories else self._cwd
        elif command.program in ("cd", "pushd"):
            self._previous_directories.append(self._cwd)
            self._cwd = change_directory(self._cwd, command.words[-1] if command.words[1:] else "~")


def _get_pipe_target(context: Command) -> Stdout:
    return "hidden" if context.stdout == "hidden" else "pipe"


def _join_outputs(outputs: list[str | None]) -> str | None:
    return "".join(filter(None, outputs)) or None


def _get_literal_output(command: Command) -> str | None:
    match [command.program, *command.words[1:]]:
        case ["echo", option, *words] if re.fullmatch(r"-[neE]+", option):
            return _decode_escapes(" ".join(words)) + "\n"
        case ["echo", *words]:
            return " ".join(words) + "\n"
        case ["printf", "--", template, *words] | ["printf", template, *words]:
            template = _decode_escapes(template)
            if template.count("%s") == 1:
                return "".join(template.replace("%s", word) for word in words)
            remaining = iter(words)
            return re.sub(r"%[sb]", lambda _: next(remaining, ""), template)
        case ["cat"] | ["cat", "-"] | ["tee", *_]:
            return command.stdin
    return None


def _decode_escapes(text: str) -> str:
    def decode_escape(match: re.Match[str]) -> str:
        return match[0].encode().decode("unicode_escape")

    return re.sub(r"""\\(?:[nrt\\'"]|x[0-9a-fA-F]{2}|[0-3][0-7]{2})""", decode_escape, text)
