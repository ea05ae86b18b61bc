"""An in-memory zone with a fake clock and a deterministic key for each name."""

from bisect import bisect_right
from functools import cache
from hashlib import sha256
from itertools import count

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ledger.core.crypto.keys import derive_ledger_id
from ledger.core.explain import explain_check
from ledger.core.fold import fold_record
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format import events as e
from ledger.core.format.fields import SECOND
from ledger.core.format.records import EncodedEvent, Writer, count_fitting_events, encode_event
from ledger.core.policy import Policy
from ledger.core.rules import RULES_VERSION
from ledger.core.state import Decision, ZoneState
from ledger.gatekeeper.pending_events import InFlightEvents, PendingEventBuilder

ZONE, OTHER_ZONE = "G1.U1.P1.Z1", "G1.U1.P1.Z2"
A, B, C = (f"{ZONE}.A{number}" for number in (1, 2, 3))
INPUT = bytes(32)
START_TIME = 1_800_000_000 * SECOND
ROLES = {
    A: "agent", B: "agent", C: "agent", "reviewer": "approver", "second reviewer": "approver", "auditor": "auditor",
    "enroller": "enroller", "gatekeeper": "gatekeeper", "standby": "gatekeeper", "processor": "processor",
}  # fmt: skip


class FakeSigner:
    def __init__(self, name):
        private_key = Ed25519PrivateKey.from_private_bytes(sha256(name.encode()).digest())
        self.public_key, self.sign = private_key.public_key().public_bytes_raw(), private_key.sign


get_key = cache(FakeSigner)
LEDGER = derive_ledger_id(get_key("root").public_key)


class MemoryTable(dict):
    put = dict.__setitem__

    def delete(self, key):
        self.pop(key, None)

    def items(self, start=None):
        return iter([(key, self[key]) for key in sorted(self) if start is None or key >= start])


class MemoryStorage:
    def __init__(self):
        self.tables, self.spans, self.positions = {}, [], {}

    def get_table(self, name, key, row):
        return self.tables.setdefault(name, MemoryTable())

    def add_span(self, span, ids):
        self.spans.append(span)
        for position, event_id in enumerate(ids, span.position):
            self.positions.setdefault(event_id, position)

    def find_position(self, event_id):
        return self.positions.get(event_id)

    def find_span(self, position):
        index = bisect_right(self.spans, position, key=lambda span: span.size)
        return self.spans[index] if position >= 0 and index < len(self.spans) else None


def make_empty_zone(name=ZONE) -> ZoneState:
    return ZoneState(LEDGER, name, MemoryStorage())


def get_reason(verdict):
    """Return "ok" or the refusal reason, and assert that every check has a message."""
    for check in verdict.checks:
        assert explain_check(check) != check.reason, f"{check.reason} has no message"
    return "ok" if verdict.allowed else verdict.failed_check.reason


class Simulator:
    def __init__(self, version=RULES_VERSION, **policy):
        self.zone, self.now, self.log, self.steps = make_empty_zone(), START_TIME, [], []
        self._ids, self._writers = count(1), {}
        self.send_events(
            "root",
            self.make_event(e.Opening, rules=version, founder=get_key("root").public_key, successions=[]),
            self.make_event(e.PolicyChange, policy=Policy(**policy)),
            self.make_territory(1, ["theirs/*"]),
            *(self.make_grant(name, role) for name, role in ROLES.items()),
        )

    def next_id(self):
        return next(self._ids).to_bytes(16)

    def make_event(self, kind, /, **fields):
        defaults = {"rationale": "Because"} if "rationale" in kind.model_fields else {}
        return kind(**{"id": self.next_id(), **defaults, **fields})

    def make_grant(self, name, role, **fields):
        fields = {"principal": name, "scope": ["G1.U1"], **fields}
        return self.make_event(e.Grant, key=get_key(name).public_key, role=role, **fields)

    def make_territory(self, version, neighbour_patterns, moving_from=()):
        homes = [e.Home(zone=ZONE, owns=[]), e.Home(zone=OTHER_ZONE, owns=neighbour_patterns)]
        return self.make_event(e.Territory, version=version, homes=homes, moving_from=list(moving_from))

    def make_writer(self, name, zone=ZONE, ledger=LEDGER) -> Writer:
        return Writer(ledger, zone, get_key(name), self.next_id())

    def sign_batch(self, name, *events, time=None):
        writer = self._writers.setdefault(name, self.make_writer(name))
        encoded = [event if isinstance(event, EncodedEvent) else encode_event(event) for event in events]
        return writer.sign_batch(encoded, self.now if time is None else time)

    def append_record(self, record):
        self.log.append(getattr(record, "record", record))
        self.steps.append(fold_record(self.zone, record))
        return self.steps[-1]

    def send_events(self, name, *events, time=None):
        """Sign and append `events`, without running a gatekeeper."""
        step = self.append_record(self.sign_batch(name, *events, time=time))
        if not isinstance(step, AcceptedBatch):
            del self._writers[name]
        return step

    def run_gatekeeper(self, name="gatekeeper", *, seal=False, source=lambda zone: None):
        """Sign and append the gatekeeper's pending events and, with `seal`, a checkpoint."""
        builder = PendingEventBuilder(get_key(name), source)
        while pending := builder.build_pending_events(self.zone, InFlightEvents(), self.now):
            assert not self.send_events(name, *pending[: count_fitting_events(pending)]).problems
        if seal:
            assert not self.send_events(name, *builder.build_checkpoint_events(self.zone, InFlightEvents())).problems

    def advance_clock(self, seconds):
        self.now += int(seconds * SECOND)
        self.run_gatekeeper()

    def send_request(self, name, kind, /, time=None, **fields):
        """Append a request, run the gatekeeper, and return the request's verdict."""
        step = self.send_events(name, self.make_event(kind, **fields), time=time)
        self.run_gatekeeper()
        return step.verdicts[-1].event

    def send_as_root(self, kind, /, **fields):
        assert isinstance(self.send_events("root", self.make_event(kind, **fields)), AcceptedBatch)

    def revoke_key(self, name):
        self.send_as_root(e.Revocation, key=get_key(name).public_key)

    def propose(self, agent, action="act", **fields):
        return self.send_request(agent, e.Proposal, action=action, input_hash=INPUT, **fields)

    def approve(self, verdict, name="reviewer", answer="approve", **fields):
        fields = {"binding": self.get_decision(verdict).binding, **fields}
        return self.send_request(name, e.Approval, decision=verdict.decision, answer=answer, **fields)

    def send_decision_request(self, verdict, kind, /, signer=None, **fields):
        """Send a request about the decision of `verdict`, signed by `signer` or by the decision's agent."""
        return self.send_request(signer or self.get_decision(verdict).agent, kind, decision=verdict.decision, **fields)

    def execute(self, verdict, **fields):
        return self.send_decision_request(verdict, e.Execution, **{"input_hash": INPUT, **fields})

    def report_outcome(self, verdict, result="completed", **fields):
        fields = {"execution": self.get_decision(verdict).execution, **fields}
        return self.send_decision_request(verdict, e.Outcome, result=result, output_hash=INPUT, **fields)

    def start_decision(self, agent, **fields):
        """Propose a decision, and begin its execution."""
        verdict = self.execute(self.propose(agent, **fields))
        assert get_reason(verdict) == "ok"
        return verdict

    def run_decision(self, agent, versions=None, **fields):
        """Propose, execute and complete a decision."""
        return self.report_outcome(self.start_decision(agent, **fields), versions=versions or {})

    def make_evidence(self, rationale="Seen", **context):
        defaults = dict.fromkeys(["decision", "task", "metadata", "imported_from"])
        context = (
            e.Context(**{**defaults, "dependencies": [], "reads": {}, "writes": {}, **context}) if context else None
        )
        hashes = {"input_hash": INPUT, "output_hash": INPUT}
        return self.make_event(
            e.Evidence, time=0, rationale=rationale, type="observation", confidence=None, context=context, **hashes
        )

    def record_evidence(self, agent, rationale="Seen", **context):
        self.send_events(agent, evidence := self.make_evidence(rationale, **context))
        return e.Reference(id=evidence.id, zone=ZONE)

    def get_decision(self, verdict) -> Decision | None:
        return self.zone.decisions.get(verdict.decision)

    def get_version(self, resource):
        current = self.zone.versions.get(resource)
        return current and current.version

    def list_signals(self, kind):
        steps = (step for step in self.steps if isinstance(step, AcceptedBatch))
        return [signal for step in steps for signal in step.signals if isinstance(signal, kind)]
