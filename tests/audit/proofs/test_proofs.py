import pytest

import ledger
from ledger.audit.proof_builder import prove_event
from ledger.audit.proofs import PROOF_SCHEMA, check_proof, is_proof
from ledger.audit.zone_tree import ZoneTree
from ledger.core.crypto import notes
from ledger.core.crypto.checkpoints import format_checkpoint
from ledger.core.crypto.keys import parse_key
from ledger.core.crypto.merkle import compute_merkle_root, hash_leaf
from ledger.core.crypto.merkle_proofs import check_consistency, make_node_reader, prove_consistency, prove_inclusion
from ledger.core.crypto.proof_files import InclusionProof, parse_consistency_proof
from ledger.core.format.events import Evidence, Grant
from ledger.core.format.ids import format_id
from ledger.core.format.records import Writer, encode_event, read_envelope
from ledger.core.format.values import NULL_HASH
from ledger.errors import BadEvidence
from ledger.signing.keyring import PrivateKey
from ledger.storage import clock
from tests.audit.proofs.support import build_proof, flip_bit, get_cli_output, read_batches
from tests.support.harness import A1, A2, ZONE, run_cli


def make_evidence(text):
    hashes = {"input_hash": NULL_HASH, "output_hash": NULL_HASH}
    return Evidence(
        id=clock.generate_id(), time=0, rationale=text, type="observation", confidence=None, context=None, **hashes
    )


def submit_evidence(harness, texts):
    home, events = harness.client.home, [make_evidence(text) for text in texts]
    writer = Writer(home.ledger_id, ZONE, home.keyring.load_key(A1), clock.generate_id())
    harness.client.connection.process_state.channel.submit_batch(
        writer.sign_batch(list(map(encode_event, events)), clock.now()), (), {}
    )
    return [event.id for event in events]


def test_proof_contains_event_signer_and_verdict(any_store_ledger):
    refund = any_store_ledger.first_agent.propose("refund", rationale="Paid twice", task="refund/17")
    with pytest.raises(ledger.Refused) as refusal:
        any_store_ledger.second_agent.propose("refund", rationale="Me too", task="refund/17")

    data = get_cli_output(any_store_ledger, "prove", refund.id)
    allowed = check_proof(data, any_store_ledger.client.home.founder)
    refused = check_proof(
        get_cli_output(any_store_ledger, "prove", refusal.value.decision), any_store_ledger.client.home.founder
    )
    assert is_proof(data)
    assert (allowed.signer.principal, allowed.event.rationale, allowed.verdict.allowed) == (A1, "Paid twice", True)
    assert (refused.signer.principal, refused.verdict.failed_check.reason) == (A2, "duplicate_task")
    assert (allowed.row()["id"], allowed.row()["zone"], allowed.row()["kind"]) == (refund.id, ZONE, "proposal")


def test_proof_discloses_no_other_event_of_its_batch(embedded):
    ids = submit_evidence(embedded, ["secret before", "the one", "secret after"])
    proof = prove_event(embedded.client.current(), ids[1])
    verified_proof = check_proof(bytes(proof), embedded.client.home.founder)
    assert (verified_proof.event.rationale, verified_proof.verdict) == ("the one", None)
    assert not any(secret in proof.extra for secret in (b"secret", ids[0], ids[2], A2.encode(), b"reviewer"))


def test_every_event_of_zone_is_provable(embedded):
    refund = embedded.first_agent.propose("refund", rationale="Paid twice", risk=0.9)
    embedded.reviewer.approve(embedded.client.approvals()[0])
    with refund.execute(timeout=5):
        pass
    events = [event for batch in read_batches(embedded) for event in batch.events]
    for position, event in enumerate(events):
        verified_proof = check_proof(
            bytes(prove_event(embedded.client.current(), event.id)), embedded.client.home.founder
        )
        assert (verified_proof.position, verified_proof.event) == (position, event)
        assert verified_proof.verdict == next(
            (each for each in events if getattr(each, "request", None) == event.id), None
        )


def test_proof_in_large_zone_reads_few_records(any_store_ledger, monkeypatch):
    ids = [
        each for count in [100] * 15 + [700] + [100] * 15 for each in submit_evidence(any_store_ledger, ["n"] * count)
    ]
    get_cli_output(any_store_ledger, "checkpoint", ZONE)
    batches, replica = read_batches(any_store_ledger), any_store_ledger.client.current()
    leaves = [leaf for batch in batches for leaf in batch.leaves]
    with replica.open_view(ZONE) as zone:
        tree = ZoneTree(replica.log, zone)
        for old in (1, 255, 256, 257, 1024, 1999, len(leaves)):
            assert tree.build_consistency_proof(old, len(leaves)) == prove_consistency(
                make_node_reader(leaves), old, len(leaves)
            )

    decoded_records = set()
    monkeypatch.setattr(
        "ledger.audit.zone_tree.open_record",
        lambda record: decoded_records.add(record) or ledger.core.format.records.open_record(record),
    )
    proof = prove_event(replica, ids[2000])
    size = notes.parse_checkpoint(proof.checkpoint.text).size
    assert proof.hashes == prove_inclusion(make_node_reader(leaves), proof.position, size)
    assert sum(b"\x02n" in record and len(record) > 5000 for record in decoded_records) <= 8  # of the 31 with notes


def test_proof_traces_enrolled_agent_to_root(embedded):
    embedded.admin.grant_role("enroller", "gate", "G1")
    embedded.client.admin(key="gate").add_agent(f"{ZONE}.A3")
    proof = build_proof(embedded, embedded.client.agent(f"{ZONE}.A3").record("Hello"))
    assert check_proof(bytes(proof), embedded.client.home.founder).signer.principal == f"{ZONE}.A3"
    assert len(PROOF_SCHEMA.loads(proof.extra)["grants"]) == 3


def test_change_to_any_byte_invalidates_proof(embedded):
    proof, root = (
        build_proof(embedded, embedded.first_agent.propose("refund", rationale="Paid")),
        embedded.client.home.founder,
    )
    data = bytes(proof)
    changed = [bytes(proof._replace(extra=flip_bit(proof.extra, index))) for index in range(len(proof.extra))]
    changed += [flip_bit(data, index) for index in (*range(30), *range(data.index(b"\nindex"), len(data) - 1))]
    for each in changed:
        with pytest.raises(BadEvidence):
            check_proof(each, root)


def test_proof_fails_with_wrong_root_key(embedded):
    with pytest.raises(BadEvidence, match="another ledger"):
        check_proof(bytes(build_proof(embedded, embedded.first_agent.record("Seen"))), PrivateKey().public_key)


def test_unsigned_root_succession_is_rejected(embedded):
    proof, unknown_key = build_proof(embedded, embedded.first_agent.record("Seen")), PrivateKey().public_key
    extra = PROOF_SCHEMA.loads(proof.extra)
    extra["successions"] = [{"key": unknown_key, "old_signature": bytes(64), "new_signature": bytes(64)}]
    with pytest.raises(BadEvidence, match="not a valid succession"):
        check_proof(bytes(proof._replace(extra=PROOF_SCHEMA.dumps(extra))), embedded.client.home.founder)


def test_verdict_of_another_request_is_rejected(embedded):
    decisions = [embedded.first_agent.propose("ship", rationale="Ready", task=task) for task in "ab"]
    first_proof, second_proof = (build_proof(embedded, each) for each in decisions)
    extra = PROOF_SCHEMA.loads(first_proof.extra) | {"verdict": PROOF_SCHEMA.loads(second_proof.extra)["verdict"]}
    with pytest.raises(BadEvidence, match="not a verdict on"):
        check_proof(bytes(first_proof._replace(extra=PROOF_SCHEMA.dumps(extra))), embedded.client.home.founder)


def forge_proof(home, signed_events, checkpoint_signer):
    """Build a proof of the last event in `signed_events`, with all the other events as its grants."""
    batches = [
        Writer(home.ledger_id, ZONE, key, bytes(16)).sign_batch([encode_event(event)], 0)
        for key, event in signed_events
    ]
    leaves, origin = [batch.leaves[0] for batch in batches], f"evidence-ledger/{home.ledger_id.hex()}/{ZONE}/0"
    *grants, last = (
        {
            "excerpt": {
                "envelope": read_envelope(batch.record).data,
                "data": batch.encoded[0].data,
                "index": 0,
                "path": [],
            },
            "position": position,
            "path": prove_inclusion(make_node_reader(leaves), position, len(leaves)),
        }
        for position, batch in enumerate(batches)
    )
    extra = {"founder": home.founder, "successions": [], "event": last["excerpt"], "verdict": None, "grants": grants}
    checkpoint = notes.sign_note(
        notes.Note(format_checkpoint(origin, len(leaves), compute_merkle_root(leaves))), origin, checkpoint_signer
    )
    return bytes(InclusionProof(PROOF_SCHEMA.dumps(extra), last["position"], last["path"], checkpoint))


def test_checkpoints_grants_and_events_require_authorized_role(embedded):
    home = embedded.client.home
    root, gatekeeper, enroller, agent = home.keyring.load_key("root"), PrivateKey(), PrivateKey(), PrivateKey()

    def make_grant(key, role, principal):
        return Grant(id=clock.generate_id(), key=key.public_key, role=role, principal=principal, scope=[ZONE])

    operator_grants = [
        (root, make_grant(gatekeeper, "gatekeeper", "keeper")),
        (root, make_grant(enroller, "enroller", "gate")),
    ]
    valid_events = [(enroller, make_grant(agent, "agent", A1)), (agent, make_evidence("Seen"))]
    assert (
        check_proof(forge_proof(home, operator_grants + valid_events, gatekeeper), home.founder).signer.principal == A1
    )
    for signed_events, checkpoint_signer, expected_error in [
        (valid_events, agent, "not signed by a trusted key"),
        (valid_events[1:], gatekeeper, "no grant"),
        ([(gatekeeper, make_evidence("Seen"))], gatekeeper, "no grant"),
        ([(gatekeeper, make_grant(agent, "agent", A1)), valid_events[1]], gatekeeper, "no grant"),
        ([(enroller, make_grant(agent, "gatekeeper", A1)), valid_events[1]], agent, "could not grant"),
        ([(enroller, make_grant(agent, "agent", "G2.U1.P1.Z1.A1")), valid_events[1]], gatekeeper, "could not grant"),
    ]:
        with pytest.raises(BadEvidence, match=expected_error):
            check_proof(forge_proof(home, operator_grants + signed_events, checkpoint_signer), home.founder)


def test_consistency_proof_links_signed_checkpoints(any_store_ledger, tmp_path):
    (tmp_path / "old").write_bytes(
        b"\xef\xbb\xbf" + (old := get_cli_output(any_store_ledger, "checkpoint", ZONE)).replace(b"\n", b"\r\n")
    )
    any_store_ledger.first_agent.propose("ship", rationale="Ready")
    proof = parse_consistency_proof(get_cli_output(any_store_ledger, "prove", "--since", tmp_path / "old"))
    key = notes.parse_verifier(get_cli_output(any_store_ledger, "checkpoint", ZONE, "--key").decode())

    assert key.public_key == any_store_ledger.client.home.keyring.get_public_key("gatekeeper")
    notes.open_note(proof.checkpoint, [key])
    before, after = (notes.parse_checkpoint(each.text) for each in (notes.parse_note(old), proof.checkpoint))
    assert proof.old_size == before.size < after.size
    check_consistency(proof.hashes, *before[1:], *after[1:])


def test_proof_with_bom_and_crlf_verifies(embedded):
    data = bytes(build_proof(embedded, embedded.first_agent.record("Seen")))
    saved = b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") + b"\r\n\r\n"
    assert is_proof(saved)
    assert check_proof(saved, embedded.client.home.founder) == check_proof(data, embedded.client.home.founder)


def test_invalid_prove_arguments_give_clear_errors(embedded, tmp_path):
    signed = notes.parse_note(get_cli_output(embedded, "checkpoint", ZONE))
    origin, size, _ = notes.parse_checkpoint(signed.text)
    (tmp_path / "fork").write_bytes(bytes(signed._replace(text=format_checkpoint(origin, size, hash_leaf(b"")))))
    (tmp_path / "junk").write_bytes(b"\xff\xfe")
    for arguments, exit_code, message in [
        (["prove"], 2, "either an ID or --since"),
        (["prove", "17"], 2, "is not an id"),
        (["prove", format_id(bytes(16))], 2, "no event has"),
        (["prove", format_id(read_batches(embedded)[-1].ids[-1])], 1, "covered only after further events"),
        (["prove", "--since", tmp_path / "junk"], 2, "is not a checkpoint"),
        (["prove", "--since", tmp_path / "fork"], 1, "does not start with"),
        (["checkpoint", "G1.U1.P1.Z9"], 2, "no zone"),
    ]:
        result = run_cli(embedded.home, *arguments)
        assert (result.exit_code, result.stdout) == (exit_code, "")
        assert message in result.stderr


def test_proof_verifies_with_any_root_key_across_rotations(embedded):
    before = embedded.first_agent.propose("ship", rationale="Ready")
    early_proof = bytes(build_proof(embedded, before))
    embedded.admin.rotate_key("gatekeeper")
    later_root = parse_key(embedded.admin.rotate_root())
    embedded.client.admin().add_agent(f"{ZONE}.A3")
    after = embedded.client.agent(f"{ZONE}.A3").record("Hello")

    for root in (embedded.client.home.founder, later_root):
        old, new = (check_proof(bytes(build_proof(embedded, each)), root) for each in (before, after))
        assert (old.signer.principal, old.verdict.allowed, new.signer.principal) == (A1, True, f"{ZONE}.A3")
        assert old.checkpoint_signer.key == embedded.client.home.keyring.get_public_key("gatekeeper")
    with pytest.raises(BadEvidence, match="before this key became the root"):
        check_proof(early_proof, later_root)


def test_verify_checks_proof_and_cosignature_without_home(embedded, tmp_path):
    witness_command, file = ("witness", "--state", tmp_path / "w"), tmp_path / "event.tlog-proof"
    key = get_cli_output(embedded, *witness_command, "--name", "example.com/audit", "--key").decode()
    decision = embedded.first_agent.propose("ship", rationale="Ready")
    file.write_bytes(get_cli_output(embedded, "prove", decision.id))
    verify_arguments = (tmp_path / "nowhere", "verify", file, "--root", embedded.client.root_key)
    assert run_cli(*verify_arguments).exit_code == 0
    assert run_cli(*verify_arguments, "--witness", key).exit_code == 1

    get_cli_output(embedded, *witness_command)
    cosigned = tmp_path / "w" / "cosigned" / f"{ZONE}.checkpoint"
    embedded.first_agent.record("Later")
    file.write_bytes(get_cli_output(embedded, "prove", decision.id, "--under", cosigned))
    assert run_cli(*verify_arguments, "--witness", key).exit_code == 0
    get_cli_output(embedded, "verify", "--checkpoint", cosigned, "--witness", key)

    result = run_cli(embedded.home, "prove", embedded.first_agent.record("Too late").id, "--under", cosigned)
    assert (result.exit_code, "does not cover" in result.stderr) == (2, True)
