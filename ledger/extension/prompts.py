"""Prompt templates. No prompt may quote a hidden example."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ledger.extension.capabilities import Capability
from ledger.extension.registry import Tool
from ledger.extension.spec import ToolSpec

_PLAN_TEMPLATE = """{
  "capabilities": [{"name": "a_name", "description": "...", "dependencies": [], "domain": "general", "risk": "low"}],
  "subtasks": [{"name": "...", "capability": "a_name", "arguments": {}, "uses": {"argument": "earlier subtask"}}]
}"""


def build_planning_prompt(goal: str, capabilities: Iterable[Capability], lessons: Sequence[str]) -> str:
    listed = [
        f"- {each.name}: {each.description} {_format_json(each.interface.get('input_schema', {}))}"
        for each in capabilities
    ]
    return _join_paragraphs(
        f"Break this goal into subtasks, each one call of a capability.\nGoal: {goal}",
        _format_section("Capabilities that exist, with their arguments:", listed),
        _format_section("From earlier tries:", lessons),
        "Reply with one JSON object of this form. List under capabilities only new ones that are needed; their risk is"
        f" low, medium, high or critical. `uses` passes the result of a subtask as an argument.\n{_PLAN_TEMPLATE}",
    )


def build_design_prompt(capability: Capability, lessons: Sequence[str]) -> str:
    fixed = {name: value for name, value in capability.interface.items() if name != "hidden_examples"}
    return _join_paragraphs(
        f"Design the interface of a Python function named {capability.name}.\nIts purpose: {capability.description}",
        f"These parts are fixed: {_format_json(fixed)}" if fixed else "",
        _format_section("From earlier tries:", lessons),
        "Reply with one JSON object that has: input_schema (the JSON Schema of an object: its keyword arguments),"
        " output_schema, examples (at least four, each with input and output), preconditions and postconditions"
        " (lists of Python expressions over the arguments and `output`), errors (the names of exceptions that it may"
        " raise) and idempotent (true or false).",
    )


def build_implementation_prompt(
    spec: ToolSpec, built_on: Sequence[Tool], similar: Sequence[Tool], lessons: Sequence[str]
) -> str:
    visible = spec.visible()
    arguments = ", ".join(spec.input_schema.get("properties", ()))
    rest = {name: value for name, value in visible.items() if name not in ("name", "description", "examples")}
    return _join_paragraphs(
        _format_section(
            "Similar tools, for reference only:", [_format_code_block(each.dossier.code) for each in similar]
        ),
        _format_section(
            "These are already defined, so call them:", [_format_code_block(each.dossier.code) for each in built_on]
        ),
        _format_section("From earlier tries:", lessons),
        f"Write the Python function `{spec.name}({arguments})`. {spec.description}",
        _format_section(
            "Examples:", [f"{_format_call(spec.name, each.input)} == {each.output!r}" for each in spec.examples]
        ),
        f"Its contract: {_format_json(rest)}",
        "Use only the standard library, and no files, environment, processes, threads or eval."
        " Reply with the function in one Python code block.",
    )


def _format_call(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def _format_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _format_code_block(code: str) -> str:
    return f"```python\n{code}```"


def _format_section(heading: str, lines: Sequence[str]) -> str:
    return "\n".join([heading, *lines]) if lines else ""


def _join_paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
