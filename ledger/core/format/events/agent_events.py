"""The events that agents, approvers and auditors sign."""

from typing import Annotated, Literal

from pydantic import Field

from ledger.core.format.events.base import Event, Reference
from ledger.core.format.fields import MAX_ITEMS, Attribute, Hash, Id, Model, Name, Names, Ratio, Text, Time, Versions

EvidenceType = Literal["observation", "measurement", "assertion", "derivation"]
Judgement = Literal["sound", "empty", "invalid", "flagged"]
References = Annotated[list[Reference], Field(max_length=MAX_ITEMS)]


class Context(Model, wire_name="Context"):
    """The relations of evidence to decisions, other evidence, tasks and resources. A plain note has no context."""

    decision: Id | None
    dependencies: References
    reads: Versions
    writes: Annotated[dict[Name, Name | None], Field(max_length=MAX_ITEMS)]
    task: Name | None
    metadata: Text | None
    imported_from: Name | None


class Evidence(Event, wire_name="Evidence"):
    """An agent's observation, or its report of work that it did without a verdict."""

    time: Time
    rationale: Text
    type: EvidenceType
    confidence: Ratio | None
    input_hash: Hash
    output_hash: Hash
    context: Context | None


class Proposal(Event, wire_name="Proposal"):
    """A request to perform an action. Its id becomes the decision's id."""

    action: Name
    rationale: Text
    input_hash: Hash
    task: Name | None = None
    reads: Versions = Field(default_factory=dict)
    writes: Names = Field(default_factory=list)
    risk: Ratio = 0.0
    confidence: Ratio | None = None
    attributes: Annotated[dict[Name, Attribute], Field(max_length=64)] = Field(default_factory=dict)
    dependencies: References = Field(default_factory=list)
    retry_key: Hash | None = None
    reworks: Id | None = None
    batch: Name | None = None
    metadata: Text | None = None
    conversation: Hash | None = None  # since version 2; a keyed hash


class DecisionRequest(Event):
    decision: Id


class Approval(DecisionRequest, wire_name="Approval"):
    """An approver's response. `binding` is the hash of the proposal and the policy that they were shown."""

    binding: Hash
    answer: Literal["approve", "reject"]
    rationale: Text


class Execution(DecisionRequest, wire_name="Execution"):
    """A request to consume a decision's grant, with this input."""

    input_hash: Hash


class Renewal(DecisionRequest, wire_name="Renewal"):
    """A request to restart a decision's lease."""


class Outcome(DecisionRequest, wire_name="Outcome"):
    """How one execution ended. `not_done` means that the effect certainly did not happen."""

    execution: Id
    result: Literal["completed", "failed", "not_done"]
    output_hash: Hash
    versions: Versions = Field(default_factory=dict)
    error_type: Name | None = None


class Cancellation(DecisionRequest, wire_name="Cancellation"):
    """A request by its agent to cancel a decision that has not run."""

    rationale: Text


class Settlement(DecisionRequest, wire_name="Settlement"):
    """Whether the effect of a decision with an unknown outcome happened."""

    happened: bool
    rationale: Text


class Change(Event, wire_name="Change"):
    """A resource changed outside the ledger. It applies only if the zone's current version equals `replaces`."""

    resource: Name
    version: Name
    replaces: Name | None


class Inquiry(Event, wire_name="Inquiry"):
    """A request for a fact about an event in another zone."""

    about: Reference


class Finding(Event, wire_name="Finding"):
    """An audit's result for an event: `sound`, `empty` (a defection), or `invalid` (which invalidates dependents).

    `flagged` requests a human review, and affects no agent's statistics.
    """

    target: Id
    judgement: Judgement
    rationale: Text


class Acknowledgement(Event, wire_name="Acknowledgement"):
    """Acknowledges an alert of this zone."""

    alert: Id
    rationale: Text


class Declaration(Event, wire_name="Declaration"):
    """An agent's declared purpose: patterns of its actions, and of the tasks and resources that it will use."""

    goals: Names
    domains: Names
    rationale: Text
