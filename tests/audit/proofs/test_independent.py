"""An independent implementation, aics-tlog, verifies the checkpoints and proofs that the command line prints."""

from base64 import b64decode
from hashlib import sha256

from aics_tlog import (
    parse_checkpoint,
    parse_note,
    parse_vkey,
    verify_checkpoint,
    verify_consistency,
    verify_leaf_inclusion,
)

from ledger.core.format.ids import parse_id
from tests.audit.proofs.support import get_cli_output, read_batches
from tests.support.harness import ZONE


def parse_verified_checkpoint(text, log_key):
    note = parse_note(text)
    assert verify_checkpoint(note, log_key).ok
    return parse_checkpoint(note.text)


def verify_inclusion_proof(proof, leaf, log_key):
    body, note = proof.split("\n\n", 1)
    _header, _extra, index_line, *hashes = body.split("\n")
    checkpoint, path = parse_verified_checkpoint(note, log_key), [b64decode(line) for line in hashes]
    return verify_leaf_inclusion(leaf, int(index_line.split()[1]), checkpoint.size, path, checkpoint.root)


def test_aics_tlog_accepts_our_checkpoints_cosignatures_and_proofs(any_store_ledger, tmp_path):
    def run_command(*arguments):
        return get_cli_output(any_store_ledger, *arguments).decode()

    witness_command = ("witness", "--state", tmp_path / "witness")
    cosigned_path = tmp_path / "witness" / "cosigned" / f"{ZONE}.checkpoint"
    log_key = parse_vkey(run_command("checkpoint", ZONE, "--key").strip())
    run_command(*witness_command, "--name", "example.com/audit")
    witness_key = parse_vkey(run_command(*witness_command, "--key").strip())
    event_ids = [any_store_ledger.first_agent.propose("ship", rationale="Ready").id for _ in range(5)]
    leaves = {
        encoded.event.id: batch.digest + sha256(b"\0" + encoded.data).digest()
        for batch in read_batches(any_store_ledger)
        for encoded in batch.encoded
    }

    for event_id in event_ids:
        assert verify_inclusion_proof(run_command("prove", event_id), leaves[parse_id(event_id)], log_key)
    assert not verify_inclusion_proof(run_command("prove", event_ids[0]), leaves[parse_id(event_ids[1])], log_key)

    old_note = cosigned_path.read_bytes().decode()
    body, new_note = run_command("prove", "--since", cosigned_path).split("\n\n", 1)
    old, new = parse_verified_checkpoint(old_note, log_key), parse_verified_checkpoint(new_note, log_key)
    path = [b64decode(line) for line in body.split("\n")[1:]]
    assert verify_consistency(old.size, new.size, old.root, new.root, path)

    assert verify_checkpoint(parse_note(old_note), log_key, [witness_key], 1).ok
    assert not verify_checkpoint(parse_note(new_note), log_key, [witness_key], 1).ok
