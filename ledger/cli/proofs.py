"""`ledger checkpoint` and `ledger prove`. Both write bytes, so that the locale cannot alter a signed text."""

from contextlib import closing
from typing import BinaryIO

import click

from ledger.audit import proof_builder
from ledger.core.coordinates import parse_zone
from ledger.core.crypto.notes import (
    MAX_NOTE_BYTES,
    Note,
    normalize_text_file,
    parse_checkpoint,
    parse_note,
    parse_origin,
)
from ledger.core.format.ids import parse_id
from ledger.errors import BadEvidence, InvalidInput
from ledger.storage.home import Home
from ledger.storage.replica import Replica


@click.command()
@click.argument("zone")
@click.option("--key", "as_key", is_flag=True, help="Print instead the verifier key, which other C2SP tools take.")
def checkpoint(zone: str, as_key: bool) -> None:
    """Print ZONE's newest checkpoint, a C2SP signed note.

    Store it outside the ledger. `ledger verify --checkpoint FILE` then detects a later truncation or rewrite.
    """
    zone = parse_zone(zone)
    with closing(Replica(Home.find())) as replica:
        note, verifier = proof_builder.wait_for_newest_checkpoint(replica, zone)
        with replica.open_view(zone) as state:
            uncovered_count = state.head.checkpoint_target_size - parse_checkpoint(note.text).size
    if uncovered_count > 0:
        click.echo(f"No checkpoint covers the last {uncovered_count:,} events yet.", err=True)
    click.echo(f"{verifier}\n".encode() if as_key else bytes(note), nl=False)


@click.command()
@click.argument("event", metavar="[ID]", required=False)
@click.option("--since", type=click.File("rb"), metavar="CHECKPOINT_FILE", help="Prove that its zone has only grown.")
@click.option("--under", type=click.File("rb"), metavar="CHECKPOINT_FILE", help="Prove ID under this checkpoint.")
def prove(event: str | None, since: BinaryIO | None, under: BinaryIO | None) -> None:
    """Print a proof of the event or decision ID: who signed it, its verdict, and that the log holds it.

    It is a C2SP tlog-proof, and `ledger verify FILE --root KEY` checks it offline. With --since, print instead a
    consistency proof for `ledger witness`.
    """
    if (event is None) == (since is None) or (since and under):
        raise click.UsageError("give either an ID or --since; --under goes with an ID")
    with closing(Replica(Home.find())) as replica:
        if since:
            proof = bytes(proof_builder.prove_zone_consistency(replica, _read_checkpoint(since)))
        else:
            proof = bytes(
                proof_builder.prove_event(replica, parse_id(event), _read_checkpoint(under) if under else None)
            )
    click.echo(proof, nl=False)


def _read_checkpoint(file: BinaryIO) -> Note:
    try:
        note = parse_note(normalize_text_file(file.read(2 * MAX_NOTE_BYTES)))
        parse_origin(parse_checkpoint(note.text).origin)
    except BadEvidence as error:
        raise InvalidInput(f"{file.name} is not a checkpoint: {error}") from error
    return note
