"""Checks inputs and outputs against a spec's schemas and conditions."""

from collections.abc import Mapping
from typing import Any, Self

from ledger.extension.sandbox import Sandbox, ToolError
from ledger.extension.spec import Limits, SchemaValidator, ToolSpec

# A model may have written the conditions, so they run in a sandbox, separate from the tool's.
_EVALUATOR_CODE = """
import collections, itertools, json, math, re

def judge(conditions, values):
    modules = {"collections": collections, "itertools": itertools, "json": json, "math": math, "re": re}
    for condition in conditions:
        try:
            if not eval(condition, {**modules, **values["input"], **values}):
                return f"`{condition}` is false"
        except Exception as error:
            return f"`{condition}` raised {error!r:.200}"
"""


class Contract:
    """Checks calls against a spec. Each check returns a description of the violation, or None.

    Args:
        spec: The spec whose schemas and conditions apply.
    """

    def __init__(self, spec: ToolSpec) -> None:
        self._spec = spec
        self._inputs = SchemaValidator(spec.input_schema)
        self._outputs = SchemaValidator(spec.output_schema)
        limits = Limits(memory_mb=max(spec.limits.memory_mb, Limits().memory_mb))
        self._evaluator = Sandbox(
            spec.model_copy(update={"name": "judge", "hosts": (), "limits": limits}), _EVALUATOR_CODE
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._evaluator.close()

    def find_input_violation(self, arguments: Mapping[str, Any]) -> str | None:
        if mismatch := self._inputs.find_mismatch(dict(arguments)):
            return f"the input does not fit its schema at {mismatch}"
        return self._find_violated_condition("precondition", self._spec.preconditions, input=dict(arguments))

    def find_output_violation(self, arguments: Mapping[str, Any], output: Any) -> str | None:
        if mismatch := self._outputs.find_mismatch(output):
            return f"the output does not fit its schema at {mismatch}"
        return self._find_violated_condition(
            "postcondition", self._spec.postconditions, input=dict(arguments), output=output
        )

    def _find_violated_condition(self, kind: str, conditions: tuple[str, ...], **values: Any) -> str | None:
        if not conditions:
            return None
        try:
            violation = self._evaluator.call({"conditions": conditions, "values": values})
        except ToolError as error:
            return f"a {kind} could not be checked: {error}"
        return f"the {kind} {violation}" if violation else None
