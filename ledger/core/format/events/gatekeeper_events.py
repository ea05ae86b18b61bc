"""The events that gatekeepers sign. Their batches' timestamps are the only clock that a zone trusts."""

from typing import Annotated, Literal

from pydantic import Field

from ledger.core.decision_states import DecisionState
from ledger.core.format.events.base import Event, Reference
from ledger.core.format.fields import Count, Hash, Id, Model, Name, Ratio, Signature, ZoneName

CheckName = Literal["authority", "conflict", "evidence", "quality"]
Hold = Literal["risk", "autonomy", "policy", "conflict_rate", "expected_loss"]
Standing = Literal["stands", "invalidated", "missing", "isolated"]
MAX_SAMPLES = 32


class Check(Model, wire_name="Check"):
    """The result of one check, as structured fields. Readers generate the message, so its wording can change."""

    name: CheckName
    passed: bool
    reason: str
    subject: str = ""
    party: str = ""
    decision: str = ""
    value: str = ""


GRANTED = Check(name="authority", passed=True, reason="granted")
NO_CONFLICT = Check(name="conflict", passed=True, reason="no_conflict")
COMPLETE = Check(name="evidence", passed=True, reason="complete")
NO_MINIMUM = Check(name="quality", passed=True, reason="no_minimum")
ALL_PASSED = [GRANTED, NO_CONFLICT, COMPLETE, NO_MINIMUM]


class Verdict(Event, wire_name="Verdict"):
    """The result of one request, at one size and root of the log. Verdicts are numbered from 0."""

    number: Count
    request: Id
    request_hash: Hash
    size: Count
    root: Hash
    allowed: bool
    checks: list[Check]
    decision: Id | None
    state: DecisionState | None
    transitions: list[DecisionState]
    risk: Ratio
    holds: list[Hold]
    lease: Count

    @property
    def failed_check(self) -> Check | None:
        """The first check that failed. In observe mode a verdict can have one and still allow."""
        return next((check for check in self.checks if not check.passed), None)


class Tick(Event, wire_name="Tick"):
    """Signed by a gatekeeper, it advances the zone's time. Signed by another role, it only activates an idle zone."""


class Fact(Event, wire_name="Fact"):
    """The response to an inquiry, with the other zone's size and root at which an auditor can verify it."""

    inquiry: Id
    about: Reference
    standing: Standing
    size: Count
    root: Hash
    lamport: Count


class Sample(Model, wire_name="Sample"):
    """One discarded record. `position` is the zone's size when it was discarded."""

    position: Count
    hash: Hash
    reason: Name


class DiscardNote(Event, wire_name="DiscardNote"):
    """Acknowledges the first `count` discarded records by their hash chain, and lists the newest."""

    count: Count
    chain: Hash
    samples: Annotated[list[Sample], Field(max_length=MAX_SAMPLES)]


class Checkpoint(Event, wire_name="Checkpoint"):
    """The parts of a C2SP checkpoint of this zone."""

    epoch: Count
    size: Count
    root: Hash
    signature: Signature


class Anchor(Event, wire_name="Anchor"):
    """Another zone's size and root, stored in the audit zone of its universe."""

    zone: ZoneName
    epoch: Count
    size: Count
    root: Hash


class Relay(Event, wire_name="Relay"):
    """The zone's first `falls` invalidations have been propagated to every zone that inquired about those events."""

    falls: Count
