"""`ledger witness`."""

import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

import click

from ledger.audit.witness import Witness, WitnessResult
from ledger.cli.output import json_option, print_json
from ledger.core.coordinates import parse_pattern, parse_zone
from ledger.core.crypto.notes import normalize_text_file, parse_note, parse_verifier
from ledger.core.crypto.proof_files import MAX_PROOF_BYTES, ConsistencyProof, parse_consistency_proof
from ledger.errors import BadEvidence, InvalidInput, Unavailable
from ledger.storage.home import Home
from ledger.storage.replica import Replica
from ledger.text import escape_unprintable


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--state", type=click.Path(file_okay=False, path_type=Path), required=True, metavar="DIRECTORY",
              help="The witness's state directory, with its key and cosigned checkpoints.")  # fmt: skip
@click.option("--name", help="Make a new witness with this name, such as example.com/audit.")
@click.option("--key", "as_key", is_flag=True, help="Print the witness's verifier key, and do nothing else.")
@click.option("--log-key", multiple=True, metavar="VKEY", help="For FILE: what `ledger checkpoint ZONE --key` prints.")
@click.option("--zones", default="*", metavar="PATTERN", help="Witness only these zones of the home.")
@click.option("--accept-loss", multiple=True, metavar="ZONE", help="Follow this zone into the epoch after a loss.")
@click.option("--follow", is_flag=True, help="Keep watching the home, and print what changes.")
@click.option("--every", type=click.IntRange(1, 86_400), default=10, metavar="SECONDS", show_default=True,
              help="The polling interval of --follow.")  # fmt: skip
@json_option
def witness(
    file: BinaryIO | None,
    state: Path,
    name: str | None,
    as_key: bool,
    log_key: tuple[str, ...],
    zones: str,
    accept_loss: tuple[str, ...],
    follow: bool,
    every: int,
    as_json: bool,
) -> None:
    """Cosign each zone's newest checkpoint, if it extends the one cosigned before.

    Run it on a machine that the operator does not control. It reads the ledger's home, or FILE, which is the output
    of `ledger prove --since` (the first time, of `ledger checkpoint`). It refuses a fork, a truncated log, or a loss
    that you have not accepted: it stores the evidence and exits with 1.
    """
    if file and follow:
        raise click.UsageError("--follow watches a home, and takes no FILE")
    if log_key and not file:
        raise click.UsageError("--log-key is for a FILE; a home's keys are checked against its root")
    pattern, accepted_loss_zones = parse_pattern(zones), [parse_zone(zone) for zone in accept_loss]
    cosigner = Witness(state, name)
    if as_key:
        click.echo(str(cosigner.verifier))
        return
    if file:
        results = [
            cosigner.add_checkpoint(
                _read_consistency_proof(file), list(map(parse_verifier, log_key)), accepted_loss_zones
            )
        ]
        _print_result(results[0], as_json)
    else:
        with closing(cosigner.open_replica(Home.find())) as replica:
            results = [
                _print_result(result, as_json) for result in cosigner.check_zones(replica, pattern, accepted_loss_zones)
            ]
            if follow:
                results = _poll_zones(cosigner, replica, pattern, results, every, as_json)
            elif not results:
                raise InvalidInput(f"no zone that matches {zones} has a checkpoint")
    sys.exit(0 if all(result.ok for result in results) else 1)


def _poll_zones(
    cosigner: Witness,
    replica: Replica,
    pattern: str,
    initial_results: list[WitnessResult],
    interval_seconds: int,
    as_json: bool,
) -> list[WitnessResult]:
    """Poll until interrupted, and return the refusals. A refusal in one zone does not stop the others."""
    refusals = {result.path: result for result in initial_results if not result.ok}
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(interval_seconds)
            try:
                for result in cosigner.check_zones(replica, pattern):
                    if result.status != "unchanged" and result.path not in refusals:
                        _print_result(result, as_json)
                    if not result.ok:
                        refusals[result.path] = result
            except Unavailable as error:
                click.echo(f"Will retry: {escape_unprintable(str(error))}", err=True)
    return list(refusals.values())


def _read_consistency_proof(file: BinaryIO) -> ConsistencyProof:
    data = normalize_text_file(file.read(MAX_PROOF_BYTES + 1))
    try:
        return parse_consistency_proof(data) if data.startswith(b"old ") else ConsistencyProof(0, [], parse_note(data))
    except BadEvidence as error:
        raise InvalidInput(f"{file.name} is neither a checkpoint nor a consistency proof: {error}") from error


def _print_result(result: WitnessResult, as_json: bool) -> WitnessResult:
    zone, status, detail, path = result
    if as_json:
        print_json({"zone": zone, "ok": result.ok, "status": status, "detail": detail, "path": str(path)}, flush=True)
    elif result.ok:
        click.echo(f"{zone}  {status}: {escape_unprintable(detail)}")
    else:
        click.echo(
            f"{zone}  REFUSED, {status}: {escape_unprintable(detail)}."
            f" The evidence is in {escape_unprintable(str(path))}"
        )
    return result
