"""Design, implement, validate, approve, register. Each step is evidence that depends on the one before."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ledger.client.agent import EventReference, Recorded
from ledger.client.blocking import Decision
from ledger.client.principal_client import build_model
from ledger.core.format import values
from ledger.core.format.events.tool_events import SYNTHESIZE, Dossier, Exposure
from ledger.core.format.fields import MAX_TEXT_LENGTH
from ledger.core.tool_state import build_synthesis_input, compute_tool_risk
from ledger.errors import InvalidInput, Refused
from ledger.extension import prompts
from ledger.extension.capabilities import Capability, Role
from ledger.extension.gate import ChangesRequested, ToolApprovalWorkflow
from ledger.extension.model_retry import ModelResult, ModelRetryClient
from ledger.extension.models import extract_code_block, parse_json_object
from ledger.extension.registry import Registry, Tool
from ledger.extension.sandbox import check_sandbox_available
from ledger.extension.spec import ToolSpec
from ledger.extension.synthesis_history import SynthesisHistoryStore
from ledger.extension.validation import Report, validate

_REQUIRED_FIELDS = {"input_schema", "output_schema", "examples"}
_DESIGNABLE_FIELDS = _REQUIRED_FIELDS | {
    "preconditions",
    "postconditions",
    "errors",
    "idempotent",
}  # never hosts or limits
_SIMILAR_TOOL_COUNT = 2  # tools shown to the model


@dataclass(frozen=True)
class SynthesisRequest:
    """The inputs for synthesizing one tool."""

    capability: Capability
    gap: str
    built_on: Sequence[Tool]
    depends_on: Sequence[EventReference]


@dataclass(frozen=True)
class Synthesizer:
    model_client: ModelRetryClient
    role: Role
    registry: Registry
    history: SynthesisHistoryStore
    approval_workflow: ToolApprovalWorkflow

    def synthesize_tool(self, request: SynthesisRequest, timeout: float | None) -> Tool:
        """Resume a pending decision, or propose a new tool. The policy's `max_attempts` limits the revisions."""
        name = request.capability.name
        decision = self.approval_workflow.find_pending_decision(name) or self._propose_tool(request, None)
        while True:
            try:
                return self.approval_workflow.register_tool(name, decision, timeout)
            except ChangesRequested:
                decision = self._propose_tool(request, decision)

    def _propose_tool(self, request: SynthesisRequest, reworks: Decision | None) -> Decision:
        capability, name = request.capability, request.capability.name
        check_sandbox_available()  # fail before the first model request
        spec, designed = self._design_spec(request)
        result = self._implement_spec(spec, request, designed)
        code, report = self._require_value(name, "validate", result)
        validated = self.history.record_milestone(name, "validated", "", result.evidence, result.attempt_count)
        dossier = build_model(
            Dossier,
            name=name,
            domain=capability.domain,
            gap=request.gap,
            spec=values.encode_canonical(spec.model_dump(mode="json")).decode(),
            code=code,
            report=values.encode_canonical(report.model_dump(mode="json")).decode(),
            exposure=_combine_exposures([capability.exposure, *(each.dossier.exposure for each in request.built_on)]),
            hosts=list(spec.hosts),
            requires=list(capability.dependencies),
            built_on=[each.reference for each in request.built_on],
        )
        return self.approval_workflow.propose_tool(
            name,
            SYNTHESIZE,
            compute_tool_risk(dossier),
            [validated, *request.built_on],
            capability.risk,
            rationale=f"Add the tool {name}, which passed validation. {request.gap}",
            input=build_synthesis_input(dossier),
            confidence=1.0,
            attributes={"name": name, "domain": capability.domain, "network": bool(spec.hosts)},
            reworks=reworks,
        )

    def _design_spec(self, request: SynthesisRequest) -> tuple[ToolSpec, Recorded]:
        capability, depends_on = request.capability, request.depends_on
        hosts = [*capability.interface.get("hosts", ()), *(h for each in request.built_on for h in each.dossier.hosts)]
        fixed_fields = {**capability.interface, "name": capability.name, "hosts": sorted(set(hosts))}
        fixed_fields["description"] = capability.description

        def check_design(reply: str) -> ToolSpec:
            return _normalize_spec(
                {name: value for name, value in parse_json_object(reply).items() if name in _DESIGNABLE_FIELDS}
                | fixed_fields
            )

        if fixed_fields.keys() >= _REQUIRED_FIELDS:
            spec = _normalize_spec(fixed_fields)
        else:
            prompt = prompts.build_design_prompt(capability, self.history.get_failure_feedback(capability.name))
            result = self.model_client.request_value("design", prompt, check_design, depends_on)
            spec, depends_on = self._require_value(capability.name, "design", result), result.evidence
        rationale = f"Designed the interface of {capability.name}"
        return spec, self.model_client.agent.record(
            rationale, output=spec.visible(), type="derivation", depends_on=depends_on
        )

    def _implement_spec(
        self, spec: ToolSpec, request: SynthesisRequest, designed: Recorded
    ) -> ModelResult[tuple[str, Report]]:
        """A tool carries the code of those that it is built on, so what is validated is all that will run."""
        prelude = "".join(f"{each.dossier.code}\n\n" for each in request.built_on)
        matches = self.registry.search_tools(spec.description, limit=_SIMILAR_TOOL_COUNT)
        similar = [each for each in matches if each not in request.built_on]

        def validate_tool(reply: str) -> tuple[str, Report]:
            code = prelude + extract_code_block(reply)
            if len(code) > MAX_TEXT_LENGTH:
                raise InvalidInput(f"the code is over {MAX_TEXT_LENGTH:,} characters")
            report = validate(spec, code, allowed_hosts=tuple(self.role.hosts))
            if not report.passed:
                raise InvalidInput(report.feedback())
            return code, report

        prompt = prompts.build_implementation_prompt(
            spec, request.built_on, similar, self.history.get_failure_feedback(spec.name)
        )
        return self.model_client.request_value("implement", prompt, validate_tool, [designed])

    def _require_value(self, name: str, stage: str, result: ModelResult[Any]) -> Any:
        if result.value is None:
            self.history.record_milestone(name, "exhausted", result.feedback, result.evidence, result.attempt_count)
            message = (
                f"synthesis_failed: could not {stage} {name} in {result.attempt_count} attempts. {result.feedback}"
            )
            raise Refused("synthesis_failed", message, subject=name)
        return result.value


def _normalize_spec(fields: dict[str, Any]) -> ToolSpec:
    """Return the spec in canonical form. If it has no hidden examples, the last third of the examples become hidden."""
    fields = values.decode_canonical(values.encode_canonical(ToolSpec.parse(fields).model_dump(mode="json")))
    if not fields["hidden_examples"]:
        visible_count = len(fields["examples"]) - len(fields["examples"]) // 3
        fields |= {
            "examples": fields["examples"][:visible_count],
            "hidden_examples": fields["examples"][visible_count:],
        }
    if len(values.encode_canonical(fields)) > MAX_TEXT_LENGTH:
        raise InvalidInput(f"the spec is over {MAX_TEXT_LENGTH:,} bytes as JSON; give fewer or shorter examples")
    return ToolSpec.parse(fields)


def _combine_exposures(exposures: Sequence[Exposure]) -> Exposure:
    factors = {name: [getattr(each, name) for each in exposures] for name in Exposure.model_fields}
    return Exposure(**{name: None if None in levels else max(levels) for name, levels in factors.items()})
