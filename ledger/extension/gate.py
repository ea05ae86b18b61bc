"""Proposes and executes the decisions that register or import a tool. Either may require approval."""

from collections.abc import Callable, Iterable
from typing import Any

from ledger.client.agent import EventReference
from ledger.client.blocking import Agent, Decision
from ledger.client.principal_client import build_event
from ledger.client.wait_strategy import run_sync
from ledger.core.explain import require_allowed
from ledger.core.format import values
from ledger.core.format.events import Approval, Reference
from ledger.core.format.events.tool_events import IMPORT, SYNTHESIZE, ToolImport, ToolRegistration
from ledger.core.format.ids import format_id, parse_id
from ledger.core.format.records import EncodedEvent
from ledger.errors import NotDone, NoVerdict, Refused
from ledger.extension.capabilities import Role
from ledger.extension.registry import Registry, Tool
from ledger.extension.review import CHANGES_REQUESTED_PREFIX, parse_dossier
from ledger.extension.synthesis_history import SynthesisHistoryStore

_MIN_RISK_BY_LEVEL = {"high": 0.7}  # a capability's risk level is a lower bound on its tool's risk


class ChangesRequested(Refused):
    """An approver rejected the tool and requested changes."""


class ToolApprovalWorkflow:
    def __init__(self, agent: Agent, role: Role, registry: Registry, history: SynthesisHistoryStore) -> None:
        self._agent, self._role, self._registry, self._history = agent, role, registry, history
        self._replica = agent.inner.connection.replica

    def find_pending_decision(self, subject: str) -> Decision | None:
        """Return the decision on `subject` that any process escalated and has not yet executed, or None."""
        latest = self._history.get_recent_entries(subject)[-1:]
        if latest and latest[0].milestone == "escalated" and latest[0].dependency_id:
            with self._replica.open_view(self._agent.zone) as zone:
                is_decision = zone.decisions.get(latest[0].dependency_id) is not None
            return self._agent.decision(format_id(latest[0].dependency_id)) if is_decision else None
        return None

    def propose_tool(
        self,
        subject: str,
        action: str,
        risk: float,
        depends_on: Iterable[EventReference],
        level: str = "low",
        **options: Any,
    ) -> Decision:
        risk = max(risk, _MIN_RISK_BY_LEVEL.get(level, 0.0))
        if risk > self._role.threshold:  # raise the risk so that the policy requires approval too
            with self._replica.open_view(self._agent.zone) as zone:
                risk = max(risk, zone.policy.approval_threshold)
        decision = self._agent.propose(action, risk=risk, depends_on=list(depends_on), **options)
        if decision.state == "approval_required":
            self._history.record_milestone(subject, "escalated", f"For {self._role.escalate_to} to approve", [decision])
        return decision

    def register_tool(self, subject: str, decision: Decision, timeout: float | None) -> Tool:
        """Execute `decision`. The dossier is read from its input, so the registered tool is the approved one."""

        def build_registration(decision_input: Any) -> EncodedEvent:
            reference = Reference(id=parse_id(decision.id), zone=decision.zone)
            salt = (self._replica.get_salted_value(self._replica.get_event(reference), "input") or b"")[
                : values.SALT_BYTES
            ]
            return build_event(
                ToolRegistration, decision=reference.id, salt=salt, dossier=parse_dossier(decision_input)
            )

        registration = self._execute_decision(subject, decision, SYNTHESIZE, timeout, build_registration)
        return self._registry.load_tools()[Reference(id=registration, zone=decision.zone)]

    def import_tool(self, subject: str, decision: Decision, tool: Tool, timeout: float | None) -> Tool:
        request = build_event(ToolImport, decision=parse_id(decision.id), tool=tool.reference)
        self._execute_decision(subject, decision, IMPORT, timeout, lambda _: request)
        return self._registry.load_tools()[tool.reference]

    def _execute_decision(
        self,
        subject: str,
        decision: Decision,
        action: str,
        timeout: float | None,
        build_request: Callable[[Any], EncodedEvent],
    ) -> bytes:
        try:
            with decision.execute(timeout) as run:
                request = build_request(run.input)
                verdict = run_sync(self._agent.inner.request_verdict(decision.zone, request))
                if not verdict.allowed:
                    raise NotDone(f"the gate refused to {action.replace('_', ' the ')}")
                run.output = {"event": format_id(request.event.id)}
        except NotDone:
            self._history.record_milestone(subject, "failed", verdict.checks[0].reason, [decision])
            require_allowed(verdict)
        except Refused as refusal:
            if refusal.reason == "awaiting_approval" or isinstance(refusal, NoVerdict):
                raise
            rationale = self._get_rejection_rationale(decision)
            if rationale.startswith(CHANGES_REQUESTED_PREFIX):
                self._history.record_milestone(subject, "sent_back", rationale, [decision])
                raise ChangesRequested(refusal.reason, rationale, decision.id) from None
            self._history.record_milestone(subject, "failed", rationale or refusal.reason, [decision])
            raise
        self._history.record_milestone(subject, "completed", "", [decision])
        return request.event.id

    def _get_rejection_rationale(self, decision: Decision) -> str:
        events = (each.event for each in self._registry.client.timeline(zone=decision.zone, decision=decision.id))
        return next((each.rationale for each in events if isinstance(each, Approval) and each.answer == "reject"), "")
