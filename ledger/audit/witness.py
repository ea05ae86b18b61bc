"""A witness stores each zone's last checkpoint, and cosigns a new one only if it extends that one.

Its state directory belongs to the auditor, and serves one ledger:

witness.json   the format, and the witness's name
keys/          its private key
cosigned/      the last cosigned checkpoint of each zone
evidence/      the old and the new checkpoint of each refusal and of each accepted loss
index/         its own index of the log; can be deleted
"""

import fcntl
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple

from ledger.audit.zone_tree import ZoneTree
from ledger.core import coordinates
from ledger.core.crypto.merkle import EMPTY_ROOT
from ledger.core.crypto.merkle_proofs import check_consistency
from ledger.core.crypto.notes import (
    COSIGNATURE,
    Note,
    TreeHead,
    Verifier,
    cosign_note,
    normalize_text_file,
    open_note,
    parse_checkpoint,
    parse_key_name,
    parse_note,
    parse_origin,
)
from ledger.core.crypto.proof_files import ConsistencyProof
from ledger.core.format.fields import SECOND
from ledger.errors import BadEvidence, InvalidInput, Misconfigured
from ledger.signing.keyring import Keyring, PrivateKey
from ledger.storage import clock
from ledger.storage.files import write_private_file
from ledger.storage.home import Home
from ledger.storage.replica import Replica

FORMAT = 1

Status = Literal["cosigned", "unchanged", "fork", "cut", "new_epoch"]


class WitnessResult(NamedTuple):
    zone: str
    status: Status
    detail: str
    path: Path  # the cosigned checkpoint; or, after a refusal, the evidence

    @property
    def ok(self) -> bool:
        return self.status in ("cosigned", "unchanged")


class Witness:
    def __init__(self, directory: Path, name: str | None = None) -> None:
        """Open the witness in `directory`. If there is none and `name` is given, create it with a new key."""
        self.directory = directory
        settings_path, keyring = directory / "witness.json", Keyring(directory / "keys")
        if not settings_path.exists():
            self._create_directory(settings_path, keyring, name)
        try:
            settings = json.loads(settings_path.read_bytes())
            if settings["format"] != FORMAT:
                raise ValueError("unsupported format")
            self.name = parse_key_name(settings["name"])
        except (ValueError, KeyError, TypeError) as error:
            raise Misconfigured(f"{settings_path} is not a valid witness settings file of format {FORMAT}") from error
        if name not in (None, self.name):
            raise InvalidInput(f"the witness in {directory} is named {self.name}, not {name}")
        self._key = keyring.load_key("witness")
        self.verifier = Verifier(self.name, self._key.public_key, COSIGNATURE)

    def open_replica(self, home: Home) -> Replica:
        """Open the log of `home` with the witness's own index. No other file of `home` is trusted or written."""
        self._require_ledger(home.ledger_id)
        return Replica(replace(home, path=self.directory), home.open_log())

    def check_zones(
        self, replica: Replica, pattern: str = coordinates.GLOBAL_SCOPE, accept_loss: Collection[str] = ()
    ) -> Iterator[WitnessResult]:
        """Evaluate the newest checkpoint of each matching zone that is in the store or was cosigned before."""
        stored_zones = set(replica.log.list_zones())
        names = stored_zones | {path.stem for path in self._list_cosigned_files()}
        for name in sorted(
            (zone for zone in names if coordinates.matches_coordinate(pattern, zone)), key=coordinates.get_level_numbers
        ):
            with self._lock_directory():
                last_note = self._read_last_cosigned(name)
                proof, loss_rationale = (
                    _build_consistency_proof(replica, name, last_note) if name in stored_zones else (None, "")
                )
                if proof:
                    result = self._evaluate_checkpoint(proof, last_note, name in accept_loss, loss_rationale)
                elif last_note:
                    result = self._refuse_checkpoint(
                        name, "cut", "the zone is missing, or no longer has a checkpoint", last_note, None
                    )
                else:
                    continue
            yield result

    def add_checkpoint(
        self, proof: ConsistencyProof, log_keys: Sequence[Verifier], accept_loss: Collection[str] = ()
    ) -> WitnessResult:
        """Evaluate a checkpoint that was supplied as a file, like add-checkpoint in C2SP tlog-witness."""
        head = parse_checkpoint(proof.checkpoint.text)
        ledger_id, zone, _ = parse_origin(head.origin)
        trusted_keys = [key for key in log_keys if key.name == head.origin]
        if not trusted_keys:
            raise InvalidInput(f"no key was given for {head.origin}; `ledger checkpoint {zone} --key` prints it")
        open_note(proof.checkpoint, trusted_keys)
        with self._lock_directory():
            self._require_ledger(ledger_id)
            return self._evaluate_checkpoint(proof, self._read_last_cosigned(zone), zone in accept_loss)

    def _evaluate_checkpoint(
        self, proof: ConsistencyProof, last_note: Note | None, accept_loss: bool, loss_rationale: str = ""
    ) -> WitnessResult:
        new_head = parse_checkpoint(proof.checkpoint.text)
        _, zone, epoch = parse_origin(new_head.origin)
        if last_note is None:
            return self._cosign_checkpoint(zone, proof.checkpoint, f"{new_head.size:,} events, seen for the first time")
        old_head = parse_checkpoint(last_note.text)
        old_epoch = parse_origin(old_head.origin).epoch

        if epoch > old_epoch:
            detail = (
                f"epoch {old_epoch} ended in a recorded loss{loss_rationale};"
                f" epoch {epoch} has {new_head.size:,} events"
            )
            refusal = self._refuse_checkpoint(
                zone, "new_epoch", f"{detail}. Accept that with --accept-loss {zone}", last_note, proof
            )
            return self._cosign_checkpoint(zone, proof.checkpoint, f"{detail}; accepted") if accept_loss else refusal
        if epoch < old_epoch:
            return self._refuse_checkpoint(
                zone, "cut", f"it is back in epoch {epoch}, after epoch {old_epoch}", last_note, proof
            )
        if new_head.size < old_head.size:
            return self._refuse_checkpoint(
                zone, "cut", f"it had {old_head.size:,} events, and now has {new_head.size:,}", last_note, proof
            )
        if new_head == old_head:
            return WitnessResult(zone, "unchanged", f"{new_head.size:,} events", self._get_cosigned_path(zone))
        if new_head.size > old_head.size and proof.old_size != old_head.size:
            raise InvalidInput(
                f"this witness last cosigned {zone} at {old_head.size:,} events, and needs a proof from there; have the"
                f" operator run `ledger prove --since` on {self._get_cosigned_path(zone)}"
            )
        if not _is_consistent(proof.hashes, old_head, new_head):
            detail = f"its {new_head.size:,} events are not proved to extend the {old_head.size:,} cosigned events"
            return self._refuse_checkpoint(zone, "fork", detail, last_note, proof)
        return self._cosign_checkpoint(
            zone, proof.checkpoint, f"grew from {old_head.size:,} to {new_head.size:,} events"
        )

    def _cosign_checkpoint(self, zone: str, checkpoint: Note, detail: str) -> WitnessResult:
        """Cosign `checkpoint`. The cosignature is released only on disk, so a crash cannot lose the record of it."""
        cosigned = cosign_note(checkpoint, self.name, self._key, clock.now() // SECOND)
        write_private_file(self._get_cosigned_path(zone), bytes(cosigned), replace=True)
        return WitnessResult(zone, "cosigned", detail, self._get_cosigned_path(zone))

    def _refuse_checkpoint(
        self, zone: str, status: Status, detail: str, last_note: Note, proof: ConsistencyProof | None
    ) -> WitnessResult:
        """Store the evidence. Only the first proof that conflicts with `last_note` is kept, to bound disk use."""
        evidence_directory = self.directory / "evidence" / f"{zone}-{status}-{sha256(last_note.text).hexdigest()[:12]}"
        evidence_directory.mkdir(parents=True, exist_ok=True)
        files = {"cosigned.checkpoint": bytes(last_note)}
        if proof:
            files |= {"offered.checkpoint": bytes(proof.checkpoint), "offered.proof": bytes(proof)}
        for name, data in files.items():
            if not (evidence_directory / name).exists():
                write_private_file(evidence_directory / name, data)
        return WitnessResult(zone, status, detail, evidence_directory)

    def _read_last_cosigned(self, zone: str) -> Note | None:
        path = self._get_cosigned_path(zone)
        if not path.exists():
            return None
        try:
            note = parse_note(normalize_text_file(path.read_bytes()))
            open_note(note, [self.verifier])
        except BadEvidence as error:
            raise Misconfigured(f"{path} is not what this witness cosigned: {error}") from error
        return note

    def _require_ledger(self, ledger_id: bytes) -> None:
        """Reject another ledger, or an operator could evade the witness by creating the ledger again."""
        path = next(self._list_cosigned_files(), None)
        last_note = self._read_last_cosigned(path.stem) if path else None
        if last_note and (expected_id := parse_origin(parse_checkpoint(last_note.text).origin).ledger_id) != ledger_id:
            raise BadEvidence(
                f"this witness follows ledger {expected_id.hex()}, but was given ledger {ledger_id.hex()}"
            )

    def _get_cosigned_path(self, zone: str) -> Path:
        return self.directory / "cosigned" / f"{zone}.checkpoint"

    def _list_cosigned_files(self) -> Iterator[Path]:
        return (self.directory / "cosigned").glob("G*.U*.P*.Z*.checkpoint")

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """Lock the directory, so that two concurrent runs cannot cosign both branches of a fork."""
        with (self.directory / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _create_directory(self, settings_path: Path, keyring: Keyring, name: str | None) -> None:
        if name is None:
            raise InvalidInput(
                f"there is no witness in {self.directory}; name a new one, as in --name example.com/audit"
            )
        text = json.dumps({"format": FORMAT, "name": parse_key_name(name)})
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (self.directory / "ledger.json").exists():
            raise InvalidInput(f"{self.directory} is a ledger's home; a witness needs its own directory")
        with self._lock_directory():
            (self.directory / "cosigned").mkdir(exist_ok=True)
            if not keyring.has_key("witness"):
                keyring.save_key("witness", PrivateKey())
            if not settings_path.exists():
                write_private_file(settings_path, f"{text}\n".encode())


def _build_consistency_proof(
    replica: Replica, name: str, last_note: Note | None
) -> tuple[ConsistencyProof | None, str]:
    """Return a consistency proof for the zone's newest checkpoint, and the rationale of its latest loss."""
    with replica.index.open_transaction():
        tree = ZoneTree(replica.log, replica.fold_new_records(name))
        if not (checkpoint := tree.read_checkpoint()):
            return None, ""
        note, _ = checkpoint
        size, old_size = parse_checkpoint(note.text).size, parse_checkpoint(last_note.text).size if last_note else 0
        proof = ConsistencyProof(
            old_size, tree.build_consistency_proof(old_size, size) if old_size <= size else [], note
        )
        rationales = [loss.rationale for _, loss in tree.zone.losses.items()]
        return proof, f" ({rationales[-1][:200]})" if rationales else ""


def _is_consistent(hashes: list[bytes], old_head: TreeHead, new_head: TreeHead) -> bool:
    if not old_head.size:
        return old_head.root == EMPTY_ROOT and not hashes and new_head.size > 0
    try:
        check_consistency(hashes, old_head.size, old_head.root, new_head.size, new_head.root)
    except BadEvidence:
        return False
    return True
