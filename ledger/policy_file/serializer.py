"""Serializes a policy in the file format, so that a zone's policy can be saved, edited and set again."""

from typing import Any

import yaml

from ledger.core.policy import Policy, Rule
from ledger.policy_file.expressions import format_condition, format_duration
from ledger.policy_file.schema import DURATION_FIELDS
from ledger.policy_file.syntax import parse_scalar


def serialize_policy(policy: Policy) -> dict[str, Any]:
    """Return every setting of `policy` by its key in the file. Rules, tools and stages omit their default values."""
    fields = _format_durations(policy.model_dump()) | {"breaker": _format_durations(policy.breaker.model_dump())}
    rules = [_serialize_rule(rule) for rule in policy.rules]
    tools = [tool.model_dump(exclude_defaults=True) for tool in policy.tools]
    return fields | {"stages": policy.stages.model_dump(exclude_defaults=True), "rules": rules, "tools": tools}


def format_policy(policy: Policy) -> str:
    """Return `policy` as YAML. It is ASCII only, so it is safe to print in a terminal."""
    return yaml.dump(serialize_policy(policy), Dumper=_Dumper, sort_keys=False, width=10_000)


def _format_durations(settings: dict[str, Any]) -> dict[str, Any]:
    fields = {}
    for name, value in settings.items():
        key, unit = DURATION_FIELDS.get(name, (name, None))
        fields[key] = value if unit is None else "forever" if value is None else format_duration(value, unit)
    return fields


def _serialize_rule(rule: Rule) -> dict[str, Any]:
    fields = rule.model_dump(exclude_defaults=True)
    conditions = [format_condition(condition) for condition in rule.when]
    if conditions:
        fields["when"] = conditions if len(conditions) > 1 else conditions[0]
    return fields


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    needs_quotes = parse_scalar(text) != text or not text.isprintable()
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"' if needs_quotes else None)


_Dumper.add_representer(str, _represent_text)
