import pytest

from ledger.core.crypto import notes
from ledger.core.crypto.checkpoints import format_checkpoint, format_origin
from ledger.core.crypto.notes import Note, Verifier, open_note, parse_checkpoint, parse_note, parse_verifier
from ledger.core.crypto.proof_files import InclusionProof, parse_inclusion_proof
from ledger.errors import BadEvidence, InvalidInput
from ledger.signing.keyring import PrivateKey
from tests.audit.proofs.support import SHARED_DATA_DIRECTORY, flip_bit, needs_shared_data

TESSERA_KEY = "example.com/log/testdata+33d7b496+AeHTu4Q3hEIMHNqc6fASMsq3rKNx280NI+oO5xCFkkSx"
LOG, WITNESS = PrivateKey(b"l" * 32), PrivateKey(b"w" * 32)
ORIGIN = format_origin(bytes(16), "G1.U1.P1.Z1", 2)
LOG_KEY, WITNESS_KEY = Verifier(ORIGIN, LOG.public_key), Verifier("audit", WITNESS.public_key, notes.COSIGNATURE)
NOTE = notes.sign_note(Note(format_checkpoint(ORIGIN, 7, bytes(32))), ORIGIN, LOG)
COSIGNED = notes.cosign_note(NOTE, "audit", WITNESS, 1_800_000_000)
ROOT = "A" * 43 + "="


@needs_shared_data
@pytest.mark.parametrize("size", [1, 7, 15])
def test_tessera_checkpoints_verify(size):
    data, key = (SHARED_DATA_DIRECTORY / "tessera" / f"checkpoint.{size}").read_bytes(), parse_verifier(TESSERA_KEY)
    note = parse_note(data)
    assert open_note(note, [key]) == [(key, None)]
    assert parse_checkpoint(note.text)[:2] == ("example.com/log/testdata", size)
    assert (bytes(note), str(key)) == (data, TESSERA_KEY)


def test_cosigned_note_verifies_only_with_its_two_keys():
    note = parse_note(bytes(COSIGNED))
    assert open_note(note, [LOG_KEY]) == [(LOG_KEY, None)]
    assert open_note(note, [parse_verifier(str(WITNESS_KEY))]) == [(WITNESS_KEY, 1_800_000_000)]
    assert notes.parse_origin(parse_checkpoint(note.text).origin) == (bytes(16), "G1.U1.P1.Z1", 2)
    for untrusted_key in (Verifier(ORIGIN, WITNESS.public_key), Verifier("audit", WITNESS.public_key)):
        with pytest.raises(BadEvidence, match="not signed by a trusted key"):
            open_note(note, [untrusted_key])


def test_every_bit_flip_in_cosigned_note_is_detected():
    def verify_with_both_keys(data):
        for key in (LOG_KEY, WITNESS_KEY):
            open_note(parse_note(data), [key])

    data = bytes(COSIGNED)
    for index in range(len(data)):
        for bit in range(8):
            with pytest.raises(BadEvidence):
                verify_with_both_keys(flip_bit(data, index, 1 << bit))


def test_invalid_signature_by_trusted_key_rejects_note():
    with pytest.raises(BadEvidence, match="is wrong"):
        open_note(COSIGNED.copy_with_signature(WITNESS_KEY, bytes(72)), [LOG_KEY, WITNESS_KEY])


def test_cosigning_again_replaces_cosignature():
    assert open_note(notes.cosign_note(COSIGNED, "audit", WITNESS, 5), [WITNESS_KEY]) == [(WITNESS_KEY, 5)]


def test_note_with_sixteen_post_quantum_signatures_and_empty_line_round_trips():
    note = notes.sign_note(Note(b"one\n\ntwo\n"), ORIGIN, LOG)
    for number in range(16):
        note = note.copy_with_signature(Verifier(f"w{number}", bytes(32)), bytes(5000))
    assert parse_note(bytes(note)) == note


@pytest.mark.parametrize(
    "data",
    [
        b"",
        NOTE.text + b"\n",
        bytes(NOTE)[:-1],
        b"\t" + bytes(NOTE),
        b"\xff" + bytes(NOTE),
        b"x" * notes.MAX_NOTE_BYTES + bytes(NOTE),
        bytes(NOTE) + "— a+b AAAAAAAA\n".encode(),
        bytes(NOTE) + "— a AAAA\n".encode(),
        bytes(NOTE) + "— a AAAAAAAA\n".encode() * notes.MAX_SIGNATURES,
    ],
    ids=lambda data: len(data),
)
def test_malformed_note_is_refused(data):
    with pytest.raises(BadEvidence):
        parse_note(data)


@pytest.mark.parametrize(
    "text",
    ["o\n1\n", f"\n1\n{ROOT}\n", "o\n1\nAAAA\n", f"o\n1\n{ROOT}\n\n", f"o\n1\n{'A' * 42}B=\n"]
    + [f"o\n{size}\n{ROOT}\n" for size in ("01", "-1", "1_0", "\u0661", 2**63)],
)
def test_malformed_checkpoint_is_refused(text):
    with pytest.raises(BadEvidence):
        parse_checkpoint(text.encode())


@pytest.mark.parametrize("text", ["", TESSERA_KEY[1:], TESSERA_KEY[:-4], TESSERA_KEY.replace("+Ae", "+Au")])
def test_malformed_verifier_key_is_refused(text):
    with pytest.raises(InvalidInput):
        parse_verifier(text)


@pytest.mark.parametrize("extra", [b"", b"more"])
def test_proof_file_is_limited_to_63_hashes(extra):
    proof = InclusionProof(extra, 5, [bytes(32)] * 63, NOTE)
    assert parse_inclusion_proof(bytes(proof)) == proof
    with pytest.raises(BadEvidence, match="over 63 hashes"):
        parse_inclusion_proof(bytes(proof._replace(hashes=[bytes(32)] * 64)))
