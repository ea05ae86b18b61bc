"""Fuzz targets. Each accepts any bytes and must not raise. Their seeds come from a small real ledger."""

from contextlib import closing, suppress

import ledger
from ledger.audit.proof_builder import prove_event, prove_zone_consistency, wait_for_newest_checkpoint
from ledger.audit.proofs import check_proof
from ledger.core.crypto import notes, proof_files
from ledger.core.crypto.merkle_proofs import check_consistency
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format import events
from ledger.core.format.records import EncodedEvent, Writer, encode_event, open_record
from ledger.core.rules import RULES_VERSION
from ledger.errors import BadEvidence, InvalidInput, Misconfigured
from ledger.signing.keyring import PrivateKey
from ledger.storage import clock
from ledger.storage.home import Home
from ledger.storage.index import Index
from ledger.storage.replica import Replica
from tests.fuzz.hook_targets import ShellTarget
from tests.fuzz.mcp_targets import LineTarget, SchemaTarget
from tests.support.harness import A1, A2, ZONE, Harness

SIGNERS = [A1, A2, "reviewer", "gatekeeper", "root"]
EVENT_SEPARATOR = b"\xfe\xfd\xfc"


def write_ledger(path):
    with Harness(path) as harness:
        evidence = harness.first_agent.record("Paid twice", input={"order": 17}, reads={"order/17": "v3"})
        options = {"rationale": "Duplicate", "task": "refund/17", "writes": ["order/17"], "depends_on": [evidence]}
        refund = harness.first_agent.propose("refund", input=40, risk=0.9, **options)
        shipment = harness.second_agent.propose("ship", rationale="Ready", task="ship/1")
        with suppress(ledger.Refused):
            harness.second_agent.propose("refund", **options)
        harness.first_agent.record("Half way")
        harness.reviewer.approve(harness.client.approvals()[0])
        with refund.execute(timeout=5) as run:
            run.versions["order/17"] = "v4"
        with suppress(RuntimeError), shipment.execute():
            raise RuntimeError
        harness.admin.add_zone("G1.U1.P1.Z2", owns="refund/*")
        harness.admin.reset_clock(ZONE, "Drill")
        harness.admin.record_loss(ZONE, "Drill")
        harness.admin.revoke_keys(A2)


class Rollback(Exception):
    """Rolls back the index transaction, so that every input starts from the same state."""


class RecordTarget:
    """Input: a selector byte, then a record if it is 0. Otherwise it selects a format and a key to sign the events."""

    def __init__(self, home: Home):
        self.keys = [home.keyring.load_key(name) for name in SIGNERS]
        with closing(home.open_log()) as log:
            self.batches = [open_record(record) for _, record in log.read(ZONE)]
        self.index = Index(home.ledger_id, None)
        with self.index.open_transaction():
            zone = self.index.get_zone(ZONE)
            for offset, batch in enumerate(self.batches):
                if any(isinstance(event, events.Approval) for event in batch.events):
                    break  # stop while decisions are open, so that later seeds are valid requests
                zone.fold_record(offset, batch)
            self.time = zone.head.now

    def generate_seeds(self):
        key_numbers = {key.public_key: number for number, key in enumerate(self.keys, 1)}
        for batch in self.batches:
            yield b"\0" + batch.record
            selector = key_numbers[batch.header.key] + (batch.version - 1) * len(self.keys)
            yield bytes([selector]) + EVENT_SEPARATOR.join(each.data for each in batch.encoded)
        for signer, event in self._generate_rare_events():
            yield bytes([SIGNERS.index(signer) + 1]) + encode_event(event).data

    def __call__(self, data):
        record = data[1:]
        if data and data[0]:
            writer = Writer(self.index.ledger_id, ZONE, self.keys[(data[0] - 1) % len(self.keys)], bytes(16))
            placeholder = events.Tick(id=bytes(16))  # only the bytes reach the record
            version = (data[0] - 1) // len(self.keys) % RULES_VERSION + 1
            encoded = [EncodedEvent(placeholder, each, version) for each in record.split(EVENT_SEPARATOR)]
            record = writer.sign_batch(encoded, self.time).record
        with suppress(Rollback), self.index.open_transaction():
            zone = self.index.get_zone(ZONE)
            size = zone.size
            try:
                step = zone.fold_record(zone.offset + 1, record)
            except Misconfigured:
                assert any(getattr(event, "rules", 0) for event in open_record(record).events)  # an unknown version
                raise Rollback from None
            assert (zone.size > size) == isinstance(step, AcceptedBatch)
            zone.storage.flush()
            raise Rollback

    def _generate_rare_events(self):
        all_events = [event for batch in self.batches for event in batch.events]
        note = next(event for event in all_events if isinstance(event, events.Evidence)).id
        decision = next(event for event in all_events if isinstance(event, events.Proposal)).id
        about, new_id, zero_hash = events.Reference(id=note, zone="G1.U1.P1.Z2"), clock.generate_id, bytes(32)
        yield A1, events.Renewal(id=new_id(), decision=decision)
        yield A1, events.Cancellation(id=new_id(), decision=decision, rationale="No")
        yield A1, events.Settlement(id=new_id(), decision=decision, happened=True, rationale="Seen")
        yield A1, events.Change(id=new_id(), resource="order/17", version="v5", replaces="v3")
        yield A1, events.Inquiry(id=new_id(), about=about)
        yield "reviewer", events.Finding(id=new_id(), target=note, judgement="invalid", rationale="Wrong")
        yield "gatekeeper", events.DiscardNote(id=new_id(), count=1, chain=zero_hash, samples=[])
        yield "gatekeeper", events.Anchor(id=new_id(), zone=ZONE, epoch=0, size=1, root=zero_hash)
        tree_head = {"size": 1, "root": zero_hash, "lamport": 1}
        yield "gatekeeper", events.Fact(id=new_id(), inquiry=note, about=about, standing="stands", **tree_head)
        yield "root", events.Erasure(id=new_id(), events=[note], before=1, rationale="Asked")
        yield "root", events.RulesUpgrade(id=new_id(), rules=1)


class NoteTarget:
    """Input: a note or a verifier key. Anything that parses must round-trip, and verify only if it was signed."""

    def __init__(self, home: Home):
        with closing(Replica(home)) as replica:
            note, log_key = wait_for_newest_checkpoint(replica, ZONE)
        witness = PrivateKey(bytes(range(32)))
        self.note = notes.cosign_note(note, "example.com/audit", witness, 1_800_000_000)
        self.verifiers = [log_key, notes.Verifier("example.com/audit", witness.public_key, notes.COSIGNATURE)]

    def generate_seeds(self):
        return [bytes(self.note), self.note.text, *(str(each).encode() for each in self.verifiers)]

    def __call__(self, data):
        with suppress(InvalidInput):
            text = data.decode(errors="surrogateescape")
            assert str(notes.parse_verifier(text)) == text.strip()
        with suppress(BadEvidence):
            notes.parse_origin(notes.parse_checkpoint(data).origin)
        with suppress(BadEvidence):
            note = notes.parse_note(data)
            assert bytes(note) == data
            notes.open_note(note, self.verifiers)
            assert note.text == self.note.text


class ProofTarget:
    """Input: an even byte and a proof file, or an odd byte and the raw `extra` to put in a valid proof."""

    def __init__(self, home: Home):
        self.root = home.founder
        with closing(Replica(home)) as replica:
            batches = [open_record(record) for _, record in replica.log.read(ZONE)]
            self.proofs = [prove_event(replica, batch.ids[-1]) for batch in batches[:-1]]
            old_checkpoint = next(
                notes.build_checkpoint_note(home.ledger_id, ZONE, event, batch.header.key)
                for batch in batches
                for event in batch.events
                if isinstance(event, events.Checkpoint) and event.epoch == 1
            )
            self.old_head, self.consistency_proof = (
                notes.parse_checkpoint(old_checkpoint.text),
                prove_zone_consistency(replica, old_checkpoint),
            )
        self.valid_claims = [self._get_claim(check_proof(bytes(proof), self.root)) for proof in self.proofs]

    def generate_seeds(self):
        yield b"\0" + bytes(self.consistency_proof)
        for number, proof in enumerate(self.proofs):
            yield b"\0" + bytes(proof)
            yield bytes([2 * number + 1]) + proof.extra

    def __call__(self, data):
        text = data[1:]
        if data and data[0] & 1:
            text = bytes(self.proofs[data[0] // 2 % len(self.proofs)]._replace(extra=text))
        with suppress(BadEvidence):
            assert self._get_claim(check_proof(text, self.root)) in self.valid_claims
        with suppress(BadEvidence):
            proof = proof_files.parse_consistency_proof(text)
            assert bytes(proof) == text
            check_consistency(
                proof.hashes, proof.old_size, self.old_head.root, *notes.parse_checkpoint(proof.checkpoint.text)[1:]
            )

    @staticmethod
    def _get_claim(proved):
        return proved.head, proved.position, proved.event, proved.signer.principal


TARGETS = {
    "record": RecordTarget,
    "note": NoteTarget,
    "proof": ProofTarget,
    "schema": SchemaTarget,
    "mcp": LineTarget,
    "shell": ShellTarget,
}
