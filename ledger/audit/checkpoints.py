"""Checkpoints that are stored outside the log and passed to the auditor."""

from collections.abc import Iterable, Sequence

from ledger.audit.replay import Replay
from ledger.audit.report import Problem
from ledger.audit.tree_head_assertions import TreeHeadAssertion
from ledger.core import coordinates
from ledger.core.crypto import notes
from ledger.errors import BadEvidence, InvalidInput


class ExternalCheckpoint:
    def __init__(self, data: bytes) -> None:
        try:
            self._note = notes.parse_note(notes.normalize_text_file(data))
            self._origin, size, root = notes.parse_checkpoint(self._note.text)
            self._ledger_id, zone, epoch = notes.parse_origin(self._origin)
        except BadEvidence as error:
            raise InvalidInput(f"the data is not a checkpoint from `ledger checkpoint`: {error}") from error
        self.assertion = TreeHeadAssertion("checkpoint", zone, size, root, epoch)

    def find_trust_problem(self, replay: Replay, witnesses: Sequence[notes.Verifier]) -> Problem | None:
        """Return why this checkpoint is untrusted, or None. A signature by a key that was later revoked is accepted."""
        name = self.assertion.zone
        if self._ledger_id != replay.index.ledger_id:
            detail = f"the checkpoint is of ledger {self._ledger_id.hex()}; expected {replay.index.ledger_id.hex()}"
            return Problem("untrusted_checkpoint", name, None, detail)
        gatekeepers = {
            key
            for granting_zone in (name, coordinates.get_directory_zone(name), coordinates.ROOT_DIRECTORY)
            for key, grant in replay.get_zone(granting_zone).state.grants.items()
            if grant.role == "gatekeeper" and coordinates.reaches_zone(grant.scope, name)
        }
        try:
            notes.open_note(self._note, [notes.Verifier(self._origin, key) for key in gatekeepers])
            require_cosigned(self._note, witnesses)
        except BadEvidence as error:
            return Problem("untrusted_checkpoint", name, None, f"the checkpoint is not trusted: {error}")
        return None


def require_cosigned(note: notes.Note, witnesses: Iterable[notes.Verifier]) -> None:
    for witness in witnesses:
        try:
            notes.open_note(note, [witness])
        except BadEvidence as error:
            raise BadEvidence(f"the checkpoint has no valid cosignature by the witness {witness.name}") from error


def validate_checkpoints(
    checkpoints: Iterable[ExternalCheckpoint], replay: Replay, witnesses: Sequence[notes.Verifier]
) -> tuple[list[TreeHeadAssertion], list[Problem]]:
    """Return the tree heads of the trusted checkpoints, and a problem for each untrusted one."""
    results = [(checkpoint.assertion, checkpoint.find_trust_problem(replay, witnesses)) for checkpoint in checkpoints]
    return [assertion for assertion, problem in results if not problem], [problem for _, problem in results if problem]
