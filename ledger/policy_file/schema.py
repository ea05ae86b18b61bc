"""The file's schema: the fields of `Policy`, with durations and conditions written as expressions."""

import os
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, ValidatorFunctionWrapHandler, field_validator, model_validator
from pydantic_core import InitErrorDetails, ValidationError

from ledger.core.format.fields import MAX_ITEMS
from ledger.core.policy import Breaker, Condition, Policy, Rule
from ledger.policy_file.document import YamlDocument
from ledger.policy_file.expressions import format_duration, parse_condition, parse_duration
from ledger.policy_file.lint import check_rule_safety
from ledger.policy_file.names import find_unmatchable_names

# For each duration field of Policy, its key in the file and the field's unit.
DURATION_FIELDS = {
    "grant_seconds": ("grant_time", "s"),
    "approval_seconds": ("approval_time", "s"),
    "lease_seconds": ("lease_time", "s"),
    "cool_seconds": ("cool_time", "s"),
    "payload_days": ("keep_payloads", "d"),
}


class _RuleSchema(Rule):
    when: Annotated[
        list[Annotated[Condition, BeforeValidator(parse_condition)]],
        Field(max_length=32),
        BeforeValidator(lambda value: value if isinstance(value, list | None) else [value]),
    ] = []

    @model_validator(mode="after")
    def _check_safety(self) -> Self:
        check_rule_safety(self)
        return self


def _get_file_key(field: str) -> str:
    return DURATION_FIELDS[field][0] if field in DURATION_FIELDS else field


class _BreakerSchema(Breaker):
    model_config = {"alias_generator": _get_file_key}

    @field_validator("cool_seconds", mode="wrap")
    @classmethod
    def _parse_seconds(cls, text: object, handler: ValidatorFunctionWrapHandler) -> object:
        return _validate_duration(text, "s", handler)


class PolicyFile(Policy):
    """The model of a policy file, for `YamlDocument.validate_as`. The `policy` property is the equivalent `Policy`."""

    model_config = {"alias_generator": _get_file_key}

    rules: Annotated[list[_RuleSchema], Field(max_length=MAX_ITEMS)] = []  # type: ignore[assignment]
    breaker: _BreakerSchema = _BreakerSchema()

    @field_validator("grant_seconds", "approval_seconds", "lease_seconds", mode="wrap")
    @classmethod
    def _parse_seconds(cls, text: object, handler: ValidatorFunctionWrapHandler) -> object:
        return _validate_duration(text, "s", handler)

    @field_validator("payload_days", mode="wrap")
    @classmethod
    def _parse_days(cls, text: object, handler: ValidatorFunctionWrapHandler) -> object:
        return None if text == "forever" else _validate_duration(text, "d", handler)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        errors = [
            InitErrorDetails(type="value_error", loc=path, input=self, ctx={"error": ValueError(problem)})
            for path, problem in find_unmatchable_names(self)
        ]
        if errors:
            raise ValidationError.from_exception_data(type(self).__name__, errors)
        return self

    @property
    def policy(self) -> Policy:
        return Policy.model_validate(self.model_dump())


def read_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a policy file.

    Args:
        path: A YAML or JSON file.

    Returns:
        The policy, with defaults for the settings that the file omits.

    Raises:
        InvalidInput: The file is unreadable or invalid. The message gives the line of each error, and how to fix it.
    """
    return YamlDocument.from_file(path).validate_as(PolicyFile).policy


def _validate_duration(text: object, unit: str, handler: ValidatorFunctionWrapHandler) -> object:
    amount = parse_duration(text, unit)
    try:
        return handler(amount)
    except ValidationError as error:
        maximum = error.errors()[0].get("ctx", {}).get("le")
        raise ValueError(
            f"it must be {f'at most {format_duration(maximum, unit)}' if maximum else 'above 0'}"
        ) from None
