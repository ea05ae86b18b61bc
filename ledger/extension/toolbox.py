"""An agent's capabilities, and the ways to acquire more: import, adaptation and synthesis."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from ledger.client.agent import EventReference
from ledger.client.blocking import Agent
from ledger.client.client import Book
from ledger.client.recordable import replace_if_unrecordable
from ledger.core.format.events import Reference
from ledger.core.format.events.tool_events import IMPORT
from ledger.core.format.ids import format_id
from ledger.core.tool_state import build_synthesis_input
from ledger.errors import InvalidInput, Refused
from ledger.extension import prompts, tool_import
from ledger.extension.calls import Call, ToolAnomaly, ToolCaller
from ledger.extension.capabilities import Capability, CapabilityGraph, Gap, Role
from ledger.extension.gate import ToolApprovalWorkflow
from ledger.extension.goals import GoalResult, Plan, parse_plan
from ledger.extension.model_retry import ModelRetryClient
from ledger.extension.models import Model
from ledger.extension.registry import Registry, Tool
from ledger.extension.sandbox import ToolError
from ledger.extension.search import SearchBackend, find_nearest
from ledger.extension.synthesis import SynthesisRequest, Synthesizer
from ledger.extension.synthesis_history import SynthesisHistoryStore

_MAX_PROMPT_CAPABILITIES = 30  # capabilities


class Toolbox:
    """Plans goals for one agent, and acquires and calls the tools that they need.

    A method that may need approval waits `timeout` seconds for it (None for no limit), and then raises Refused with the
    reason `awaiting_approval`. Calling it again, from any process, resumes the pending decision.

    Args:
        client: The open ledger.
        agent: The agent or its coordinate.
        model: A function from a prompt to a reply. Planning and synthesis need it.
        role: The agent's own restrictions.
        budget: The maximum number of model attempts in each stage.
        finder: The search backend. The default is full-text search.
    """

    def __init__(
        self,
        client: Book,
        agent: Agent | str,
        *,
        model: Model | None = None,
        role: Role | None = None,
        budget: int = 3,
        finder: SearchBackend | None = None,
    ) -> None:
        self.agent = client.agent(agent) if isinstance(agent, str) else agent
        self.role = role or Role()
        self.registry = Registry(client, self.agent.zone, finder=finder)
        self.history = SynthesisHistoryStore(self.agent)
        self._graph = CapabilityGraph()
        self._model_client = ModelRetryClient(self.agent, model, budget)
        self._approval_workflow = ToolApprovalWorkflow(self.agent, self.role, self.registry, self.history)
        self._synthesizer = Synthesizer(
            self._model_client, self.role, self.registry, self.history, self._approval_workflow
        )
        self._caller = ToolCaller(self.agent, self.role.hosts)
        self._built_in: dict[str, Callable[..., Any]] = {}
        self._tools: dict[str, Tool] = {}
        self._registry_snapshot: Mapping[Reference, Tool] | None = None
        self._replayed: set[Reference] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Terminate the sandbox workers."""
        self._caller.retain_sandboxes(())

    @property
    def graph(self) -> CapabilityGraph:
        self._refresh_tools()
        return self._graph

    def describe(self, *capabilities: Capability) -> None:
        """Add capabilities to the graph, so that they can be synthesized.

        Args:
            *capabilities: The capabilities. Any that the agent already holds is ignored.

        Raises:
            InvalidInput: Their dependencies form a cycle.
        """
        held = self.graph.held_names
        self._graph.update_capabilities(each for each in capabilities if each.name not in held)

    def provide(self, capability: Capability, function: Callable[..., Any]) -> None:
        """Add a built-in capability.

        Args:
            capability: Its description.
            function: Its implementation, which runs in this process without a sandbox.
        """
        self._graph.update_capabilities([replace(capability, source="built-in")], hold=[capability.name])
        self._built_in[capability.name] = function

    def plan(self, goal: str) -> Plan:
        """Have the model break a goal into subtasks.

        Args:
            goal: The goal in natural language.

        Returns:
            The first valid plan.

        Raises:
            Refused: No reply within the budget was a valid plan.
        """
        known = list(self.graph.capabilities.values())
        if len(known) > _MAX_PROMPT_CAPABILITIES:
            known = find_nearest(self.registry.finder, goal, known, _MAX_PROMPT_CAPABILITIES)

        def check_plan(reply: str) -> Plan:
            return parse_plan(goal, reply)

        result = self._model_client.request_value(
            "plan", prompts.build_planning_prompt(goal, known, self.history.get_failure_feedback(goal)), check_plan
        )
        if result.value is None:
            self.history.record_milestone(goal, "failed", result.feedback, result.evidence)
            raise Refused(
                "planning_failed", f"planning_failed: no plan in {result.attempt_count} attempts. {result.feedback}"
            )
        return result.value

    def judge(self, plan: Plan) -> Gap:
        """Find the capabilities that a plan lacks.

        Args:
            plan: The plan. Its new capabilities are added to the graph.

        Returns:
            The gap, whose `course` is execute, extend or escalate.
        """
        known = self.graph.capabilities
        self.describe(*(each for each in plan.capabilities if each.name not in known))
        return self._graph.compute_gap(
            (each.capability for each in plan.subtasks), self.role, self.history.compute_mean_attempt_count()
        )

    def pursue(self, goal: Plan | str, *, timeout: float | None = 0) -> GoalResult:
        """Acquire the capabilities that a goal lacks, and run its subtasks.

        Args:
            goal: A plan, or text from which the model makes one.
            timeout: Seconds to wait for each approval.

        Returns:
            The gap and each subtask's result. An escalated goal runs nothing.

        Raises:
            Refused: Planning or synthesis failed, or a tool is rejected or awaits approval.
        """
        plan = self.plan(goal) if isinstance(goal, str) else goal
        gap = self.judge(plan)
        rationale = f"Judged the goal {plan.goal!r}: {gap.course}"
        judged = self.agent.record(rationale, input=replace_if_unrecordable(plan), output=gap, type="derivation")
        if gap.needs_a_person:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in gap.needs_a_person.items())
            self.history.record_milestone(plan.goal, "escalated", f"For {self.role.escalate_to}. {reasons}", [judged])
            return GoalResult(gap.course, gap, {})
        for name in gap.synthesizable:
            self._acquire_tool(self._graph.capabilities[name], f"The goal {plan.goal!r} needs it.", [judged], timeout)

        calls: dict[str, Call] = {}
        for subtask in plan.sort_subtasks():
            results = {argument: calls[source].output for argument, source in subtask.uses.items()}
            try:
                calls[subtask.name] = self.call(subtask.capability, **{**subtask.arguments, **results})
            except Exception as error:
                self.history.record_milestone(
                    plan.goal, "failed", f"{subtask.capability} raised {type(error).__name__}", [judged]
                )
                raise
        self.history.record_milestone(plan.goal, "completed", "", [judged, *calls.values()])
        return GoalResult(gap.course, gap, {name: call.output for name, call in calls.items()})

    def synthesize(self, capability: Capability, *, timeout: float | None = 0) -> Tool:
        """Synthesize a tool, or a new version of one, even if another agent has a match.

        Args:
            capability: What to implement. The agent must hold its dependencies.
            timeout: Seconds to wait for approval.

        Returns:
            The registered tool.

        Raises:
            Refused: The role forbids it, synthesis failed, or the tool is rejected or awaits approval.
        """
        missing = [name for name in capability.dependencies if name not in self.graph.held_names]
        if reason := self.role.get_escalation_reason(capability) or (missing and f"it needs {', '.join(missing)}"):
            message = f"needs_a_person: {capability.name} is for {self.role.escalate_to}: {reason}"
            raise Refused("needs_a_person", message, subject=capability.name)
        self._graph.update_capabilities([capability])
        return self._synthesize_tool(capability, "It was asked for by name.", [], timeout)

    def import_tool(self, tool: Tool | str, *, timeout: float | None = 0) -> Tool:
        """Validate and import another agent's tool, and the tools that it is built on.

        Args:
            tool: The tool, its name or its id.
            timeout: Seconds to wait for each approval.

        Returns:
            The imported tool.

        Raises:
            Refused: The role forbids it, validation failed, or the import is rejected or awaits approval.
        """
        tool = self.registry.get_tool(tool) if isinstance(tool, str) else self.registry.load_tools()[tool.reference]
        if self.agent.name in tool.holders:
            return tool
        for base in tool.dossier.built_on if tool.status == "active" else ():
            self.import_tool(self.registry.load_tools()[base], timeout=timeout)
        if not (decision := self._approval_workflow.find_pending_decision(tool.id)):
            report = tool_import.check_import(tool, self.role, self.graph.held_names)
            self.describe(tool_import.build_capability(tool, "shared"))
            decision = self._approval_workflow.propose_tool(
                tool.id,
                IMPORT,
                tool.risk,
                [tool],
                rationale=f"Import the tool {tool.name} of {tool.agent}, which passed validation here.",
                input=build_synthesis_input(tool.dossier) | {"report": report.model_dump(mode="json")},
                confidence=1.0,
                attributes={"tool": tool.id, "domain": tool.dossier.domain, "network": bool(tool.dossier.hosts)},
            )
        return self._approval_workflow.import_tool(tool.id, decision, tool, timeout)

    def adapt(self, capability: Capability, tool: Tool | str, *, timeout: float | None = 0) -> Tool:
        """Import a similar tool, and synthesize an adapter that calls it.

        Args:
            capability: What the adapter implements.
            tool: The tool to import, its name or its id.
            timeout: Seconds to wait for each approval.

        Returns:
            The registered adapter.

        Raises:
            Refused: As for `import_tool` and `synthesize`.
        """
        return self.synthesize(self._import_as_dependency(capability, tool, timeout), timeout=timeout)

    def subscribe(self, *, type: str | None = None, domain: str | None = None) -> tool_import.Subscription:
        """Subscribe to the tools that other agents in the planet register from now on.

        Args:
            type: If given, the JSON type that a tool must return.
            domain: If given, the domain that a tool must have.

        Returns:
            A subscription to poll.
        """
        return tool_import.Subscription(self.registry, self.agent.name, type, domain)

    def call(self, name: str, /, **arguments: Any) -> Call:
        """Call a capability, and record the call.

        Args:
            name: The capability's name.
            **arguments: Its arguments.

        Returns:
            The output and the id of the recorded event.

        Raises:
            InvalidInput: `arguments` violates the spec.
            NotFound: No tool has that name.
            Refused: The agent does not hold the tool, or it was withdrawn.
            ToolError: The tool raised an exception that its spec declares.
            ToolAnomaly: The tool violated its spec.
        """
        self._refresh_tools()
        if function := self._built_in.get(name):
            output = function(**arguments)
            recorded = self.agent.record(
                f"Called {name}", input=replace_if_unrecordable(arguments), output=replace_if_unrecordable(output)
            )
            return Call(recorded.id, recorded.zone, output)
        if tool := self._tools.get(name):
            return self._caller.call_tool(tool, arguments)
        tool = self.registry.get_tool(name)
        detail = f"it is {tool.status.replace('_', ' ')}: {tool.cause}" if tool.cause else "import it first"
        reason = "tool_not_held" if tool.status == "active" else "tool_withdrawn"
        raise Refused(reason, f"{reason}: {self.agent.name} does not hold {name}; {detail}", subject=tool.id)

    def _acquire_tool(
        self, capability: Capability, gap: str, depends_on: Sequence[EventReference], timeout: float | None
    ) -> Tool:
        """Import an exact match, or else adapt a near match, or else synthesize a new tool."""
        try:
            if not self._approval_workflow.find_pending_decision(capability.name):
                if tool := tool_import.find_exact_match(self.registry, capability, self.role):
                    return self.import_tool(tool, timeout=timeout)
                if tool := tool_import.find_near_match(self.registry, capability):
                    capability = self._import_as_dependency(capability, tool, timeout)
        except Refused as refusal:
            if refusal.reason != "import_refused":
                raise
        return self._synthesize_tool(capability, gap, depends_on, timeout)

    def _import_as_dependency(self, capability: Capability, tool: Tool | str, timeout: float | None) -> Capability:
        base = self.import_tool(tool, timeout=timeout).name
        return replace(capability, dependencies=list(dict.fromkeys([*capability.dependencies, base])))

    def _synthesize_tool(
        self, capability: Capability, gap: str, depends_on: Sequence[EventReference], timeout: float | None
    ) -> Tool:
        self._refresh_tools()
        if not self._approval_workflow.find_pending_decision(capability.name):
            depends_on = [self.history.record_milestone(capability.name, "gap", gap, depends_on)]
        built_on = [self._tools[name] for name in capability.dependencies if name in self._tools]
        return self._synthesizer.synthesize_tool(SynthesisRequest(capability, gap, built_on, depends_on), timeout)

    def _refresh_tools(self) -> None:
        """Hold the newest usable version of each name, so that a rollback brings back the one before."""
        while (current := self.registry.load_tools()) is not self._registry_snapshot:
            agent_name = self.agent.name
            tools = {tool.name: tool for tool in current.values() if agent_name in tool.holders}
            tools = {name: tool for name, tool in tools.items() if name not in self._built_in}
            changed = [tool for name, tool in tools.items() if self._tools.get(name) != tool]
            described = (
                tool_import.build_capability(t, "synthesized" if t.agent == agent_name else "shared") for t in changed
            )
            self._graph.update_capabilities(described, hold=tools, drop=self._tools.keys() - self._built_in.keys())
            self._tools, self._registry_snapshot = tools, current
            self._caller.retain_sandboxes({tool.reference for tool in tools.values()})
            for tool in current.values():
                if tool.agent == agent_name and tool.status == "active" and not tool.dossier.hosts:
                    self._replay_anomalies(tool)

    def _replay_anomalies(self, tool: Tool) -> None:
        """Repeat the anomalous calls that other agents reported. A reproduced anomaly rolls the tool back."""
        for call in tool.anomalies:
            if call not in self._replayed:
                self._replayed.add(call)
                tool_input = self.registry.client.show(format_id(call.id)).input.value
                with suppress(ToolAnomaly, ToolError, InvalidInput, Refused):
                    if isinstance(tool_input, dict):
                        self._caller.call_tool(tool, tool_input)
