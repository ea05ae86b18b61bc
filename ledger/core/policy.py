"""A zone's policy: the gate's strictness, and the actions that require approval."""

import operator
import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ledger.core.format.fields import MAX_ITEMS, Attribute, Model, Name, Names, Ratio
from ledger.core.globs import matches_glob

Stage = Literal["validation", "approval", "execution"]
Seconds = Annotated[float, Field(gt=0, le=366 * 86_400)]
Cost = Annotated[float, Field(ge=0, le=1e18)]

_ORDERING_OPERATORS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


class Condition(Model, wire_name="Condition"):
    """A comparison with one attribute of a proposal.

    Attributes:
        attribute: The attribute's name.
        operator: One of `>`, `>=`, `<`, `<=`, `==` and `!=`. The first four require a numeric `value`.
        value: The value to compare with.
    """

    attribute: Name
    operator: Name
    value: Attribute

    @model_validator(mode="after")
    def _validate_operator(self) -> Self:
        if self.operator not in (*_ORDERING_OPERATORS, "==", "!="):
            raise ValueError(f"the operator must be one of >, >=, <, <=, == and !=, not {self.operator!r}")
        if self.operator in _ORDERING_OPERATORS and not isinstance(self.value, float):
            raise ValueError(f"{self.operator} compares numbers, but the value is {self.value!r}")
        return self

    def matches_attributes(self, attributes: Mapping[str, Attribute]) -> bool:
        """Evaluate the condition. A missing or mistyped attribute matches, so that it cannot bypass a rule."""
        actual = attributes.get(self.attribute)
        if type(actual) is not type(self.value):
            return True
        if isinstance(actual, float) and isinstance(self.value, float) and self.operator in _ORDERING_OPERATORS:
            return bool(_ORDERING_OPERATORS[self.operator](actual, self.value))
        return (actual == self.value) == (self.operator == "==")


class Rule(Model, wire_name="Rule"):
    """Settings for the proposals that match. If several rules match, the strictest value of each setting applies.

    Attributes:
        action: A glob over action names.
        when: Conditions that must all match.
        risk: The minimum risk of a matching proposal.
        approvals: The number of distinct approvers required.
        repeatable: Whether the action is safe to repeat after an unknown outcome. None leaves that to other rules.
        impact: The cost of a conflict, from which the expected loss is computed.
    """

    action: Name
    when: Annotated[list[Condition], Field(max_length=32)] = []
    risk: Ratio = 0.0
    approvals: Annotated[int, Field(ge=0, le=100)] = 0
    repeatable: bool | None = None
    impact: Cost = 0.0

    def matches_proposal(self, action: str, attributes: Mapping[str, Attribute]) -> bool:
        return matches_glob(self.action, action) and all(
            condition.matches_attributes(attributes) for condition in self.when
        )


class Profile(Model, wire_name="Profile"):
    """The permissions of the agents that have this profile.

    Attributes:
        actions: Globs over the actions that they may propose.
        autonomy: The highest risk that they may take without approval.
    """

    actions: Names = ["*"]
    autonomy: Ratio = 1.0


def _validate_template(template: str) -> str:
    if set(re.sub(r"\{[^{}\s]+\}", "", template)) & set("{}"):
        raise ValueError(f"braces hold one argument's name, as in order/{{order_id}}; got {template!r}")
    return template


Template = Annotated[Name, AfterValidator(_validate_template)]
Templates = Annotated[list[Template], Field(max_length=MAX_ITEMS)]


class ToolRule(Model, wire_name="ToolRule"):
    """How adapters convert a tool's calls to evidence or decisions. Names may contain `{argument}` templates."""

    name: Name
    when: Annotated[dict[Name, Name], Field(max_length=32)] = {}  # argument → pattern
    effect: Literal["read", "write"] = "write"
    risk: Ratio = 0.0
    task: Template | None = None
    reads: Templates = []
    writes: Templates = []
    subject: Template | None = None


class StageRule(Model, wire_name="StageRule"):
    strength: Ratio | None = None
    min_confidence: Ratio | None = None


class Stages(Model, wire_name="Stages"):
    validation: StageRule = StageRule()
    approval: StageRule = StageRule()
    execution: StageRule = StageRule()


class GameModel(Model, wire_name="GameModel"):
    """The parameters of the detectors' predictions. They are in the log so that a replay raises the same alerts."""

    conflict_coefficient: Ratio = 0.05
    cooperation_cost: Ratio = 0.15
    base_throughput: Annotated[float, Field(gt=0, le=1e9)] = 4.0
    alarm_threshold: Annotated[float, Field(ge=10, le=1e15)] = 100_000.0


class Breaker(Model, wire_name="Breaker"):
    """When unprevented conflicts isolate the zone, and how it recovers."""

    enabled: bool = True
    conflicts: Annotated[int, Field(ge=1, le=1000)] = 20  # the count in the last `window` attempts that opens it
    window: Annotated[int, Field(ge=1, le=1_000_000)] = 100
    agents: Annotated[int, Field(ge=1, le=1000)] = 2  # one agent counts for at most `conflicts` / `agents`
    cool_seconds: Seconds = 60.0
    trial: Annotated[int, Field(ge=1, le=1_000_000)] = 20  # attempts while half-open

    @model_validator(mode="after")
    def _validate_thresholds(self) -> Self:
        if not self.agents <= self.conflicts <= self.window:
            raise ValueError(
                f"conflicts ({self.conflicts}) must be at least agents ({self.agents}),"
                f" and at most window ({self.window})"
            )
        return self


class Policy(Model, wire_name="Policy"):
    """The settings of a zone's gate. docs/policy.md describes each one."""

    strength: Ratio = 0.5
    observe: bool = False
    approval_threshold: Ratio = 0.7
    grant_seconds: Seconds = 300.0  # timeout for executing a decision that needed no approval
    approval_seconds: Seconds = 86_400.0  # timeout for obtaining an approval, and then for using it
    lease_seconds: Seconds = 60.0  # timeout for renewing or finishing a running decision
    max_attempts: Annotated[int, Field(ge=1, le=1000)] = 5
    review_cost: Cost | None = None
    payload_days: Annotated[float, Field(gt=0, le=36_600)] | None = None
    stages: Stages = Stages()
    profiles: Annotated[dict[Name, Profile], Field(max_length=MAX_ITEMS)] = {}
    rules: Annotated[list[Rule], Field(max_length=MAX_ITEMS)] = []
    tools: Annotated[list[ToolRule], Field(max_length=MAX_ITEMS)] = []  # for adapters; the gate does not read these
    unlisted_tool_risk: Ratio = 0.5
    model: GameModel = GameModel()
    breaker: Breaker = Breaker()

    def get_stage_rule(self, stage: Stage) -> StageRule:
        rule: StageRule = getattr(self.stages, stage)
        return rule

    def get_strength(self, stage: Stage) -> float:
        override = self.get_stage_rule(stage).strength
        return self.strength if override is None else override
