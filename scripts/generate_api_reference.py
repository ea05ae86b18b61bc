"""Writes docs/api.md from the docstrings of the public API: `python scripts/generate_api_reference.py`."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

This page is generated from the docstrings by `make docs`. The [SDK](sdk.md) explains how the parts fit together. Under
asyncio, `AsyncBook`, `AsyncAgent`, `AsyncDecision` and `AsyncApprover` have the same methods, with `await`.
"""
PUBLIC_NAMES = {
    "ledger": (
        "connect connect_async create Book Agent Decision Run Recorded Approver Request Signer LedgerError Refused"
        " NoVerdict NotDone InvalidInput NotFound Unavailable Unconfirmed Misconfigured BadEvidence LostTail"
    ),
    "ledger.admin": "Admin",
    "ledger.policy_file": "read_policy",
    "ledger.adapters.gate": "ToolGate ToolCall ToolError",
    "ledger.adapters.langchain": "LedgerMiddleware tool_node",
    "ledger.adapters.openai_agents": "gated",
    "ledger.adapters.pydantic_ai": "LedgerGate",
    "ledger.reliability": "verify_and_retry best_threshold",
    "ledger.extension": "Toolbox",
}
_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?:(?: {4}.*)\n?)+)", re.MULTILINE)


def render_page() -> str:
    """Return the page. Raises ValueError if a public name has no docstring."""
    sections = [INTRODUCTION]
    for module_name, names in PUBLIC_NAMES.items():
        sections.append(f"## {module_name}\n")
        for name in names.split():
            sections += render_object(name, getattr(import_module(module_name), name))
    return "\n".join(sections)


def render_object(name: str, value: object) -> Iterator[str]:
    yield f"### {name}\n"
    is_constructed_by_users = "Args:" in (value.__doc__ or "") or "Attributes:" in (value.__doc__ or "")
    if not inspect.isclass(value) or (is_constructed_by_users and not issubclass(value, Exception)):
        yield render_signature(name, value)
    yield render_docstring(name, value)
    for member_name, member in vars(value).items() if inspect.isclass(value) else ():
        is_property = isinstance(member, property | cached_property)
        if not member_name.startswith("_") and (is_property or inspect.isfunction(member)) and member.__doc__:
            yield f"#### {name}.{member_name}\n"
            yield from () if is_property else [render_signature(member_name, member)]
            yield render_docstring(f"{name}.{member_name}", member)


def render_signature(name: str, value: object) -> str:
    signature = inspect.signature(value, annotation_format=Format.STRING)
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    text = signature.replace(parameters=parameters).format(max_width=110, quote_annotation_strings=False)
    text = re.sub(r"<(object object|function \S+) at 0x\w+>", "...", text)
    if name[0].isupper():
        text = text.removesuffix(" -> None")
    return f"```text\n{name}{text}\n```\n"


def render_docstring(name: str, value: object) -> str:
    if not value.__doc__:
        raise ValueError(f"{name} has no docstring")
    return _SECTION.sub(render_section, inspect.cleandoc(value.__doc__)).rstrip() + "\n"


def render_section(match: re.Match[str]) -> str:
    title, entries = match[1], re.sub(r"\n {8}", " ", match[2]).splitlines()
    if title in ("Returns", "Yields"):
        return f"{title}: {' '.join(map(str.strip, entries))}\n"
    items = (re.sub(r"^ +([^:]+):", r"- `\1`:", entry) for entry in entries)
    return f"{title}:\n\n{'\n'.join(items)}\n"


if __name__ == "__main__":
    PAGE.write_text(render_page())
