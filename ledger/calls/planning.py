"""Applies a zone's policy to one call: evidence or a decision, and its risk, task, resources and attributes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ledger.calls.arguments import MISSING, get_argument, get_members, to_recordable
from ledger.calls.call import ToolCall
from ledger.calls.templates import (
    combine_spellings,
    format_as_stored,
    format_name,
    format_value,
    list_stored_spellings,
    to_decimal,
)
from ledger.client.arguments import to_attribute
from ledger.client.retry_keys import RetryKey
from ledger.core.format.fields import Attribute
from ledger.core.globs import matches_glob
from ledger.core.policy import Policy, ToolRule
from ledger.errors import InvalidInput

MAX_ATTRIBUTES = 64

_TEMPLATE_FIELD = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True)
class CallPlan:
    """What a call proposes."""

    is_decision: bool = True
    risk: float = 0.0
    task: str | None = None
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    subject: str | None = None
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    only_reads: bool = False  # the call reads `reads` itself, instead of relying on an earlier read
    tracks_reads: bool = True  # the versions that the conversation has read are checked against `reads` and `writes`
    stored_tasks: Sequence[str] = ()  # other spellings of `task` that the log may hold
    stored_names: tuple[str | None, Sequence[str]] = (None, ())  # the task and writes that a stored retry key covers
    retry_key: RetryKey | None = None  # from an explicit `key=`
    binding: str = ""  # a digest of the object that may use the approval which `retry_key` finds
    options: Mapping[str, Any] = field(default_factory=dict)  # further arguments of `propose`


class CallValues:
    """Looks up the arguments of one call by dotted path."""

    def __init__(self, call: ToolCall, secret: bytes) -> None:
        self._sources = [call.arguments] if call.raw_arguments is None else [call.arguments, call.raw_arguments]
        if call.raw_arguments is not None and len(call.arguments) == 1:
            ((name, value),) = call.arguments.items()
            if name not in call.raw_arguments:  # the model sent the fields of a tool's only parameter, unwrapped
                self._sources.insert(1, get_members(value) or {})
        self._secret = secret
        self._explain_uncertainty = call.explain_uncertainty or (lambda _: None)

    def find_values(self, path: str) -> list[Any]:
        """Return the value that the tool receives, then the raw one, as far as they exist."""
        return [value for source in self._sources if (value := get_argument(source, path)) is not MISSING]

    def get_recordable(self, path: str) -> Any:
        if reason := self._explain_uncertainty(path):
            raise InvalidInput(f"policy reads the argument {path!r}, but {reason}")
        found = self.find_values(path)
        return to_recordable(found[0], self._secret) if found else MISSING

    def derive_attributes(self, policy: Policy, action: str) -> dict[str, Attribute]:
        """Attributes are permanent, so only what a condition can compare is copied. One left out counts as a match."""
        attributes, rounded = {}, set()
        for condition in (each for rule in policy.rules if matches_glob(rule.action, action) for each in rule.when):
            if self._explain_uncertainty(condition.attribute):
                continue
            value = self.get_recordable(condition.attribute)
            if type(attribute := to_attribute(value)) is type(condition.value) and attribute is not None:
                attributes[condition.attribute] = attribute
                if attribute == condition.value and to_decimal(value) != to_decimal(attribute):
                    rounded.add(condition.attribute)  # as a float it equals the threshold, which it really does not
        return dict([item for item in attributes.items() if item[0] not in rounded][:MAX_ATTRIBUTES])

    def matches_rule(self, rule: ToolRule) -> bool:
        for path, pattern in rule.when.items():
            if (value := self.get_recordable(path)) is MISSING:
                return False
            text = format_value(value)
            if not matches_glob(pattern, text) and not _is_equal_literal(pattern, text, value):
                return False
        return True

    def fill_template(self, template: str, *, allow_hidden: bool = False) -> str:
        def format_field(match: re.Match[str]) -> str:
            value = self.get_recordable(match[1])
            if value is MISSING or value is None:
                raise InvalidInput(f"policy names this call by {template!r}, so it needs the argument {match[1]!r}")
            return format_value(value) if allow_hidden else format_name(value, template)

        return _TEMPLATE_FIELD.sub(format_field, template)

    def fill_as_stored(self, template: str) -> str:
        return _TEMPLATE_FIELD.sub(lambda match: format_as_stored(self.find_values(match[1])[-1]), template)

    def list_stored_tasks(self, template: str) -> list[str]:
        parts = [
            [text for value in self.find_values(part) for text in list_stored_spellings(value)] if index % 2 else [part]
            for index, part in enumerate(_TEMPLATE_FIELD.split(template))
        ]
        return combine_spellings(parts)


def plan_tool_call(policy: Policy, call: ToolCall, profile: str | None, secret: bytes) -> CallPlan:
    """Apply the tool rules of `policy`. Where several match, the call gets the highest risk and every resource.

    Raises:
        InvalidInput: A template names an argument that `call` lacks, or a tool rule reads an uncertain one.
    """
    arguments = CallValues(replace(call, explain_uncertainty=None) if policy.observe else call, secret)

    def fill_templates(templates: Iterable[str | None], *, allow_hidden: bool = False) -> dict[str, str]:
        """Map each name to its template."""
        names: dict[str, str] = {}
        for template in filter(None, templates):
            try:
                names.setdefault(arguments.fill_template(template, allow_hidden=allow_hidden), template)
            except InvalidInput:
                if not policy.observe:  # a rule that is being tried out must not stop a call
                    raise
        return names

    rules = [rule for rule in policy.tools if matches_glob(rule.name, call.name) and arguments.matches_rule(rule)]
    risk = max((rule.risk for rule in rules), default=policy.unlisted_tool_risk)
    task, task_template = next(iter(fill_templates(rule.task for rule in rules).items()), (None, None))
    writes = fill_templates(template for rule in rules for template in rule.writes)
    only_reads = bool(rules) and all(rule.effect == "read" for rule in rules) and not writes
    has_action_rule = any(matches_glob(rule.action, call.name) for rule in policy.rules)
    return CallPlan(
        is_decision=not only_reads or bool(risk or task or has_action_rule) or not _may_do(policy, profile, call.name),
        risk=risk,
        task=task,
        reads=list(fill_templates(template for rule in rules for template in rule.reads)),
        writes=list(writes),
        subject=next(iter(fill_templates((rule.subject for rule in rules), allow_hidden=True)), None),
        attributes=arguments.derive_attributes(policy, call.name),
        only_reads=only_reads,
        stored_tasks=arguments.list_stored_tasks(task_template) if task_template else (),
        stored_names=(
            task_template and arguments.fill_as_stored(task_template),
            [arguments.fill_as_stored(template) for template in writes.values()],
        ),
    )


def _is_equal_literal(pattern: str, text: str, value: object) -> bool:
    """A pattern such as `True` or `5.0` means a value, however the policy or the model spells it."""
    if pattern.lower() in ("true", "false"):
        return pattern.lower() == text.lower()
    number = to_decimal(value)
    return number is not None and pattern in list_stored_spellings(number)


def _may_do(policy: Policy, profile: str | None, name: str) -> bool:
    """Evidence gets no verdict, so a read that the profile forbids has to be proposed to be refused."""
    limits = policy.profiles.get(profile or "default")
    if limits is None:
        return profile is None or not policy.profiles
    return any(matches_glob(pattern, name) for pattern in limits.actions)
