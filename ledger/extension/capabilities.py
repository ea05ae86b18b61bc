"""The capabilities that an agent knows and holds, and the gap between those and what a goal requires."""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from ledger.core.format.events.tool_events import Exposure
from ledger.errors import InvalidInput

RiskLevel = Literal["low", "medium", "high", "critical"]
CapabilitySource = Literal["built-in", "synthesized", "shared"]


@dataclass(frozen=True)
class Capability:
    """A function that an agent holds or may acquire.

    Args:
        name: A Python identifier.
        description: What the function does.
        interface: Any fields of a tool spec. The model designs missing schemas and examples.
        dependencies: The names of the capabilities that it requires.
        domain: The subject area, which a `Role` may restrict.
        risk: low, medium, high or critical. A critical capability is never synthesized.
        exposure: The factors from which the tool's risk is computed.
        source: How the agent obtained it.

    Raises:
        InvalidInput: `name`, `risk` or `dependencies` is invalid.
    """

    name: str
    description: str = ""
    interface: Mapping[str, Any] = field(default_factory=dict)
    dependencies: Sequence[str] = ()
    domain: str = "general"
    risk: RiskLevel = "low"
    exposure: Exposure = field(default_factory=Exposure)
    source: CapabilitySource | None = None  # None until an agent holds it

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise InvalidInput(f"capability name: expected an identifier such as count_words, got {self.name!r}")
        if self.risk not in get_args(RiskLevel):
            raise InvalidInput(f"risk of {self.name}: expected one of {get_args(RiskLevel)}, got {self.risk!r}")
        if isinstance(self.dependencies, str):
            raise InvalidInput(f"dependencies of {self.name}: expected a list of names, got {self.dependencies!r}")


@dataclass(frozen=True)
class Role:
    """Restrictions that an agent places on itself, in addition to the zone's policy.

    Args:
        domains: The domains in which it may acquire tools, or None for any.
        hosts: The hosts that its tools may connect to.
        threshold: The highest risk of a tool that needs no approval.
        escalate_to: Who is named in an escalation.

    Raises:
        InvalidInput: `domains` or `hosts` is a string, or `threshold` is outside [0, 1].
    """

    domains: Collection[str] | None = None  # None for any
    hosts: Collection[str] = ()
    threshold: float = 1.0  # θ: a tool of greater risk waits for a person
    escalate_to: str = "an approver"

    def __post_init__(self) -> None:
        if isinstance(self.domains, str) or isinstance(self.hosts, str):
            raise InvalidInput(f"domains and hosts: expected lists, got {self.domains!r} and {self.hosts!r}")
        if not 0 <= self.threshold <= 1:
            raise InvalidInput(f"threshold: expected a risk from 0 to 1, got {self.threshold!r}")

    def get_escalation_reason(self, capability: Capability) -> str | None:
        if capability.risk == "critical":
            return "it is critical"
        if self.domains is not None and capability.domain not in self.domains:
            return f"its domain, {capability.domain}, is not the role's"
        for host in capability.interface.get("hosts", ()):
            if host not in self.hosts:
                return f"the role may not reach {host}"
        return None


@dataclass(frozen=True)
class Gap:
    """The capabilities that a plan requires and the agent does not hold."""

    synthesizable: list[str]  # in dependency order
    needs_a_person: dict[str, str]  # capability name → reason for escalation
    effort: float  # the attempts that synthesis is expected to take

    @property
    def course(self) -> Literal["execute", "extend", "escalate"]:
        return "escalate" if self.needs_a_person else "extend" if self.synthesizable else "execute"


class CapabilityGraph:
    """A DAG of capabilities. Updates replace the whole state atomically, so readers need no lock."""

    def __init__(self) -> None:
        self._state: tuple[Mapping[str, Capability], frozenset[str]] = {}, frozenset()
        self._update_lock = threading.Lock()

    @property
    def capabilities(self) -> Mapping[str, Capability]:
        return self._state[0]

    @property
    def held_names(self) -> frozenset[str]:
        return self._state[1]

    def update_capabilities(
        self, describe: Iterable[Capability] = (), hold: Iterable[str] = (), drop: Iterable[str] = ()
    ) -> None:
        """Add or replace capabilities, and update the set of held names.

        Args:
            describe: The capabilities to add or replace.
            hold: The names to mark as held.
            drop: The names to mark as not held, unless they are also in `hold`.

        Raises:
            InvalidInput: The result would have a cycle. The graph is unchanged.
        """
        described = {each.name: each for each in describe}
        with self._update_lock:
            known = {**self.capabilities, **described}
            _compute_dependency_closure(known, described)
            self._state = known, self.held_names.difference(drop).union(hold)

    def compute_gap(self, required: Iterable[str], role: Role, mean_attempt_count: float = 1.0) -> Gap:
        """Find the missing capabilities.

        Args:
            required: The names of the required capabilities.
            role: Decides which capabilities need escalation.
            mean_attempt_count: The expected attempts per synthesis.

        Returns:
            The dependency closure of `required`, without the held capabilities.
        """
        known, held = self._state
        synthesizable: list[str] = []
        blocked: dict[str, str] = {}
        for name in _compute_dependency_closure(known, required):
            if name in held:
                continue
            capability = known.get(name)
            reason = role.get_escalation_reason(capability) if capability else "nothing describes it"
            if capability and blocked and not reason:
                reason = next((f"it depends on {each}" for each in capability.dependencies if each in blocked), None)
            if reason:
                blocked[name] = reason
            else:
                synthesizable.append(name)
        return Gap(synthesizable, blocked, len(synthesizable) * mean_attempt_count)


def _compute_dependency_closure(known: Mapping[str, Capability], names: Iterable[str]) -> list[str]:
    """Return `names` and their dependencies in dependency order. The search is iterative, so depth is unlimited."""
    order: list[str] = []
    finished: dict[str, bool] = {}  # False while on the path
    path, stack = [], [iter(names)]
    while stack:
        for name in stack[-1]:
            if (done := finished.get(name)) is None:
                finished[name] = False
                path.append(name)
                stack.append(iter(known[name].dependencies if name in known else ()))
                break
            if not done:
                raise InvalidInput(
                    f"capabilities may not form a cycle: {' → '.join([*path[path.index(name) :], name])}"
                )
        else:
            stack.pop()
            if path:
                order.append(path.pop())
                finished[order[-1]] = True
    return order
