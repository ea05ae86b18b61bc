"""`ledger erase`."""

import sys

import click

import ledger
from ledger.admin import erasure
from ledger.admin.erasure import ErasureResult
from ledger.cli.output import json_option, print_json
from ledger.cli.passphrase_prompt import InteractiveAdmin
from ledger.core.coordinates import GLOBAL_SCOPE, matches_coordinate, parse_pattern
from ledger.core.format.ids import parse_id
from ledger.storage.erasure import PendingErasures


@click.command()
@click.argument("id", required=False)
@click.option("--subject", metavar="TEXT", help="Erase everything that was recorded with this subject.")
@click.option("--expired", is_flag=True, help="Erase what is older than its zone's payload_days.")
@click.option("--dry-run", is_flag=True, help="Erase nothing, and list what would be erased.")
@click.option("--status", is_flag=True, help="Erase nothing. Exit 1 if erased bytes are still in the store.")
@click.option("--wait", is_flag=True, help="Finish all erasures, and speed up compaction. Exit 1 on timeout.")
@click.option(
    "--timeout", type=click.FloatRange(0, 86_400), default=600, metavar="SECONDS", show_default=True, help="For --wait."
)
@click.option("--zone", "within", default="*", metavar="PATTERN", help="Look only in these zones, like G1.U1.")
@click.option("--rationale", default="", metavar="TEXT", help="The reason. It is permanent, so do not name a person.")
@json_option
def erase(
    id: str | None,
    subject: str | None,
    expired: bool,
    dry_run: bool,
    status: bool,
    wait: bool,
    timeout: float,
    within: str,
    rationale: str,
    as_json: bool,
) -> None:
    """Destroy the inputs and outputs of an event or a subject. The log does not change, so proofs stay valid.

    A decision is erased with its outcome and its steps. A subject that matches nothing exits 1.

    The erasure is recorded first, and from then on no reader returns the values. In SQLite the bytes are gone when this
    returns. On Kafka they are pending until compaction has removed them.

    \b
    ledger erase 01942a3e-7b10-7c3d-9f21-5a6b7c8d9e0f
    ledger erase --subject customer/17 --dry-run
    ledger erase --subject customer/17 --rationale "Ticket 4411" --wait
    ledger erase --status
    """
    target_count = (id is not None) + (subject is not None) + expired
    if target_count + status > 1 or (status and wait) or not (target_count or status or wait):
        raise click.UsageError("give one of ID, --subject, --expired and --status; --wait may stand alone")
    if dry_run and (wait or not target_count):
        raise click.UsageError("--dry-run takes one of ID, --subject and --expired, and no --wait")
    within = parse_pattern(within)
    with ledger.connect() as client:
        replica, plan = client.connection.replica, {}
        if id is not None:
            plan = erasure.plan_event_erasure(replica, parse_id(id))
            within = next(iter(plan))
        elif subject is not None:
            plan = erasure.plan_subject_erasure(replica, subject, within, rationale)
        erased = erasure.summarize_plan(plan)
        if expired:
            erased = (
                erasure.find_expired_payloads(replica, within)
                if dry_run
                else InteractiveAdmin(client).erase_expired(within)
            )
        elif plan and not dry_run:
            with InteractiveAdmin(client).open_writer() as writer:
                erasure.apply_plan(writer, plan, rationale)
        if not all(matches_coordinate(within, each.zone) for each in erased):
            within = GLOBAL_SCOPE
        pending = (
            erasure.wait_for_erasures(replica, within, timeout)
            if wait
            else erasure.list_pending_erasures(replica, within)
        )

    is_unmatched = subject is not None and not erased
    if as_json:
        print_json(
            {
                "erased": [each._asdict() for each in erased],
                "dry_run": dry_run,
                "gone": not (pending or is_unmatched or dry_run),
                "pending": [each._asdict() for each in pending],
            }
        )
    elif dry_run:
        for each in erased:
            click.echo("\n  ".join([f"Would erase {_describe_erased(each)}.", *each.events]))
        click.echo("Nothing was erased.")
    else:
        for each in erased:
            click.echo(f"Erased {_describe_erased(each)}.")
        if expired and not erased:
            click.echo("Found nothing to erase.")
        if pending:
            click.echo("\n".join(map(_describe_pending, pending)))
            click.echo("`ledger erase --wait` finishes the erasure; `ledger erase --status` checks it.")
        elif erased or not target_count:
            click.echo("No erased bytes are left in the store.")
    if is_unmatched:
        raise click.ClickException(
            f"no payload in the zones that match {within} has that subject. A subject must match exactly, including"
            " case and spaces, and one that is already erased matches nothing."
        )
    if pending and (status or wait):
        sys.exit(1)


def _describe_erased(erased: ErasureResult) -> str:
    events = (
        _format_count(len(erased.events), "event")
        if erased.before is None
        else f"events before position {erased.before}"
    )
    return f"the payloads of {events} in {erased.zone}"


def _describe_pending(pending: PendingErasures) -> str:
    causes = {
        "bundles not yet overwritten": pending.stored,
        "bundles awaiting compaction": pending.lingering,
        "decisions still running": pending.running,
    }
    parts = (f"{cause}: {count:,}" for cause, count in causes.items() if count)
    return f"Pending in {pending.zone} ({', '.join(parts)})."


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
