"""A goal as a DAG of subtasks, each one call of a capability."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from ledger.core.format.fields import convert_validation_error
from ledger.errors import InvalidInput
from ledger.extension.capabilities import Capability, Gap
from ledger.extension.models import parse_json_object


@dataclass(frozen=True)
class Subtask:
    """One call of `capability`, with constant `arguments` and the results of the subtasks named in `uses`."""

    name: str
    capability: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    uses: Mapping[str, str] = field(default_factory=dict)  # argument → the subtask whose result it is


@dataclass(frozen=True)
class Plan:
    """A goal and the subtasks that achieve it.

    Args:
        goal: A description of the goal.
        subtasks: At least one subtask, with unique names.
        capabilities: The capabilities that the plan introduces.

    Raises:
        InvalidInput: The subtasks are empty, repeat a name, use an unknown subtask or form a cycle.
    """

    goal: str
    subtasks: Sequence[Subtask]
    capabilities: Sequence[Capability] = ()  # those that it introduces

    def __post_init__(self) -> None:
        self.sort_subtasks()

    def sort_subtasks(self) -> list[Subtask]:
        subtasks_by_name = {each.name: each for each in self.subtasks}
        if not subtasks_by_name or len(subtasks_by_name) < len(self.subtasks):
            raise InvalidInput(
                f"subtasks: expected one or more unique names, got {[each.name for each in self.subtasks]}"
            )
        try:
            order = TopologicalSorter(
                {name: each.uses.values() for name, each in subtasks_by_name.items()}
            ).static_order()
            return [subtasks_by_name[name] for name in order]
        except CycleError as cycle:
            raise InvalidInput(f"subtasks may not form a cycle: {' → '.join(cycle.args[1])}") from None
        except KeyError as unknown:
            raise InvalidInput(f"a subtask uses {unknown}, which is not in the plan") from None


@dataclass(frozen=True)
class GoalResult:
    """The result of `Toolbox.pursue`."""

    course: Literal["execute", "extend", "escalate"]
    gap: Gap
    results: dict[str, Any]  # by subtask; empty if the goal was escalated


def parse_plan(goal: str, reply: str) -> Plan:
    """Parse a model's plan, discarding exposures and interfaces: they decide whether approval is needed."""
    fields = parse_json_object(reply)
    try:
        plan = TypeAdapter(Plan).validate_python({**fields, "goal": goal})
    except ValidationError as error:
        raise convert_validation_error(error) from None
    capabilities = [Capability(c.name, c.description, {}, c.dependencies, c.domain, c.risk) for c in plan.capabilities]
    return Plan(goal, plan.subtasks, capabilities)
