"""Upper bounds on throughput: the ledger's encoding and signing on one core, without its other work."""

from contextlib import closing
from pathlib import Path

from benchmarks.environment import ZONE
from benchmarks.workload import RATIONALE, make_payload, measure_seconds
from ledger.backends.sqlite.log import SqliteLog
from ledger.client.principal_client import build_event
from ledger.core.format.events import Evidence, Proposal, Verdict
from ledger.core.format.events.gatekeeper_events import ALL_PASSED
from ledger.core.format.records import Batch, Writer
from ledger.signing.keyring import PrivateKey
from ledger.storage import clock, payloads
from ledger.storage.log import Bundle

_EVIDENCE_FIELDS = {"rationale": RATIONALE, "type": "observation", "confidence": None, "context": None}
_VERDICT_FIELDS = {"allowed": True, "checks": ALL_PASSED, "state": "approved", "transitions": ["validated", "approved"]}


def measure_evidence_encoding(count: int = 100_000, batch_size: int = 500) -> float:
    """Return events per second for salting, validating, encoding and signing in batches, with no I/O."""
    writer = _create_writer()
    return count / measure_seconds(
        lambda: [_sign_evidence(writer, start, batch_size) and None for start in range(0, count, batch_size)]
    )


def measure_evidence_storage(directory: Path, count: int = 5000) -> float:
    """Return events per second with one synced commit each, and no lock, fold, index or high-water mark."""
    writer = _create_writer()
    with closing(SqliteLog(directory / "log.db", new=True)) as log:

        def append_events() -> None:
            for number in range(count):
                batch, bundles = _sign_evidence(writer, number, 1)
                log.append(ZONE, [batch.record], bundles)

        return count / measure_seconds(append_events)


def measure_verdict_encoding(count: int = 20_000, batch_size: int = 100) -> float:
    """Return proposal and verdict pairs per second, validated, encoded and signed in batches, with no rules or I/O."""
    agent, gatekeeper = _create_writer(), _create_writer()

    def sign_proposals_and_verdicts() -> None:
        for start in range(0, count, batch_size):
            proposals = agent.sign_batch(
                [build_event(Proposal, **_make_proposal_fields(number)) for number in range(start, start + batch_size)],
                0,
            )
            fields = {
                "size": start,
                "root": proposals.digest,
                "risk": 0.0,
                "holds": [],
                "lease": 300_000_000,
                **_VERDICT_FIELDS,
            }
            verdicts = [
                build_event(Verdict, number=start, request=id, request_hash=leaf, decision=id, **fields)
                for id, leaf in zip(proposals.ids, proposals.leaves, strict=True)
            ]
            gatekeeper.sign_batch(verdicts, 0)

    return count / measure_seconds(sign_proposals_and_verdicts)


def _sign_evidence(writer: Writer, start: int, count: int) -> tuple[Batch, list[Bundle]]:
    events, values = [], []
    for number in range(start, start + count):
        (input, input_hash), (output, output_hash) = map(payloads.salt_value, make_payload(number))
        events.append(
            build_event(Evidence, time=clock.now(), input_hash=input_hash, output_hash=output_hash, **_EVIDENCE_FIELDS)
        )
        values.append(payloads.Payload(event=events[-1].event.id, subject="", input=input, output=output))
    batch = writer.sign_batch(events, clock.now())
    return batch, payloads.build_bundles(batch, values)


def _make_proposal_fields(number: int) -> dict[str, object]:
    fields = {"task": f"refund/{number}", "reads": {f"order/{number}": "v1"}, "writes": [f"order/{number}"]}
    return {
        "action": "refund",
        "rationale": RATIONALE,
        "input_hash": payloads.salt_value(make_payload(number)[0])[1],
        **fields,
    }


def _create_writer() -> Writer:
    return Writer(bytes(16), ZONE, PrivateKey(), clock.generate_id())
