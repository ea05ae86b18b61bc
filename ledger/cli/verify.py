"""`ledger verify`."""

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ledger.audit import archive, container
from ledger.audit import verify as verification
from ledger.audit.checkpoints import require_cosigned
from ledger.audit.report import Problem, Report
from ledger.cli.files import EXISTING_FILE, read_file_prefix
from ledger.cli.output import json_option, print_fields, print_json, print_table, show_progress
from ledger.core.crypto.keys import format_key, parse_key
from ledger.core.crypto.notes import MAX_NOTE_BYTES, Verifier, parse_verifier
from ledger.errors import BadEvidence, InvalidInput, NotFound
from ledger.storage.home import Home
from ledger.text import escape_unprintable


@click.command()
@click.argument("file", required=False, type=EXISTING_FILE)
@click.option("--root", metavar="KEY", help="The root public key to trust. [default: the home's]")
@click.option(
    "--checkpoint", "checkpoint_files", multiple=True, type=EXISTING_FILE, help="A checkpoint the log must extend."
)
@click.option("--witness", "witness_keys", multiple=True, metavar="KEY", help="Require this witness's cosignature.")
@click.option("--resume", is_flag=True, help="Read only what follows your last audit with --resume.")
@click.option("--follow", is_flag=True, help="Keep checking as the log grows, until a problem or Ctrl-C.")
@json_option
def verify(
    file: Path | None,
    root: str | None,
    checkpoint_files: Sequence[Path],
    witness_keys: Sequence[str],
    resume: bool,
    follow: bool,
    as_json: bool,
) -> None:
    """Check every signature, chain and checkpoint, and derive every verdict again.

    FILE is an export or a proof. Without one, the home's ledger is checked. Exits 1 if there is a problem.
    """
    if file and (resume or follow):
        raise InvalidInput("--resume and --follow are for a live ledger, not a file")
    home, witnesses = _find_home(file, root), [parse_verifier(key) for key in witness_keys]
    root_key = parse_key(root) if root is not None else home.founder if home else b""
    if file and not container.is_container(file):
        if checkpoint_files:
            raise InvalidInput(f"--checkpoint is for a ledger or an export, and {file} is not an export")
        return _verify_proof(file, root_key, witnesses, as_json)
    if witnesses and not checkpoint_files:
        raise InvalidInput("--witness requires --checkpoint, unless FILE is a proof")

    checkpoint_options: dict[str, Any] = {
        "checkpoints": [read_file_prefix(path, MAX_NOTE_BYTES) for path in checkpoint_files],
        "witnesses": witnesses,
    }
    if home and follow:
        with suppress(KeyboardInterrupt):
            for report in verification.follow(
                home, threading.Event(), root=root_key, resume=resume, **checkpoint_options
            ):
                _print_report_and_exit_on_failure(report, as_json, brief=report.ok)
        return None
    with show_progress("Verified") as report_progress:
        if file:
            report = archive.verify_file(file, root_key, home=home, progress=report_progress, **checkpoint_options)
        elif home:
            report = verification.verify_ledger(
                home, root=root_key, resume=resume, progress=report_progress, **checkpoint_options
            )
    return _print_report_and_exit_on_failure(report, as_json)


def print_findings(report: Report) -> None:
    """Print the notices, losses, discarded records and problems of `report`."""
    lines = [f"Note: {notice}" for notice in report.notices]
    for zone in report.zones.values():
        for loss in zone.losses:
            description = f"an operator recorded that the log once had {loss.lost_size:,} events"
            lines.append(f"Loss: {zone.zone}, position {loss.position}: {description}: {loss.rationale}")
        if all(problem.zone != zone.zone for problem in report.problems):
            lines += [
                f"Discarded ({discard.reason}): {zone.zone}, position {discard.position}: {discard.detail}"
                for discard in zone.discards
            ]
    lines += [f"Problem ({problem.kind}): {problem}" for problem in report.problems]
    for line in lines:
        click.echo(escape_unprintable(line))


def _find_home(file: Path | None, root: str | None) -> Home | None:
    try:
        return Home.find()
    except NotFound:
        if file is None:
            raise
        if root is None:
            raise InvalidInput(
                "a root key is needed to verify a file outside a home. Pass --root with the ledger's root public"
                " key, obtained from a trusted source, or run this command in the ledger's home"
            ) from None
        return None


def _print_report_and_exit_on_failure(report: Report, as_json: bool, *, brief: bool = False) -> None:
    if as_json:
        print_json(report.to_dict(), flush=True)
    else:
        if report.zones and not brief:
            rows = (
                (zone.zone, f"{zone.size:,}", f"{zone.unsealed:,}", f"{zone.discarded:,}", zone.root.hex()[:16])
                for zone in report.zones.values()
            )
            print_table(("Zone", "Events", "Unsealed", "Discarded", "Root"), rows)
            click.echo()
        print_findings(report)
        click.echo(_format_summary(report))
    if not report.ok:
        sys.exit(1)


def _format_summary(report: Report) -> str:
    if not report.ok:
        problem_count = len(report.problems)
        return click.style(f"FAILED: {problem_count} problem{'s' * (problem_count != 1)}", fg="red", bold=True)
    counts = f"{report.events:,} events, {report.verdicts:,} verdicts derived again, {report.unsealed:,} unsealed"
    return f"{click.style('OK', fg='green', bold=True)}: {counts}. Root key {format_key(report.root)}"


def _verify_proof(file: Path, root: bytes, witnesses: Sequence[Verifier], as_json: bool) -> None:
    from ledger.audit.proofs import check_proof, is_proof
    from ledger.core.crypto.proof_files import MAX_PROOF_BYTES

    data = read_file_prefix(file, MAX_PROOF_BYTES)
    try:
        if not is_proof(data):
            raise BadEvidence("the file is neither an export nor a proof of an event")
        verified_proof = check_proof(data, root)
        require_cosigned(verified_proof.note, witnesses)
    except BadEvidence as error:
        problem = Problem("bad_proof" if is_proof(data) else "bad_file", None, None, str(error))
        return _print_report_and_exit_on_failure(Report(root, problems=[problem]), as_json)
    if as_json:
        return print_json(
            {"ok": True, "events": 1, "problems": [], "root": format_key(root), "proof": verified_proof.row()}
        )
    print_fields(verified_proof.row())
    return click.echo(f"\n{click.style('OK', fg='green', bold=True)}: the proof holds. Root key {format_key(root)}")
