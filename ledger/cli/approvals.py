"""`ledger approvals`, `approve`, `reject` and `settle`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

import click

import ledger
from ledger.cli.output import json_option, print_json
from ledger.cli.requests import print_request, request_to_dict
from ledger.client.approver import Request
from ledger.client.blocking import Approver
from ledger.client.client import Book
from ledger.core.format.fields import MAX_TEXT_LENGTH
from ledger.errors import InvalidInput, NoVerdict, Refused, Unconfirmed


@click.command()
@click.argument("pattern", default="*")
@click.option("--unsettled", is_flag=True, help="List instead those whose effect may or may not have happened.")
@json_option
def approvals(pattern: str, unsettled: bool, as_json: bool) -> None:
    """List the decisions that wait for a person, oldest first, each with its whole input.

    With a PATTERN such as G1.U2, only those zones.
    """
    with ledger.connect() as client:
        requests = client.unsettled(pattern) if unsettled else client.approvals(pattern)
    for request in requests:
        if as_json:
            print_json(request_to_dict(request))
        else:
            print_request(request)
            click.echo()
    if not as_json:
        usage = "settle ID --as NAME --happened|--did-not-happen" if unsettled else "approve|reject ID --as NAME"
        click.echo(f"{len(requests):,} waiting. Answer with: ledger {usage}" if requests else "Nothing is waiting.")


def _add_answer_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("id"),
        click.option("--as", "name", metavar="NAME", required=True, help="The approver whose key signs."),
        click.option("--rationale", metavar="TEXT", default="", help="The reason. It is permanent."),
        click.option("--yes", "-y", is_flag=True, help="Do not ask, even on a terminal."),
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_add_answer_options
def approve(id: str, name: str, rationale: str, yes: bool, as_json: bool) -> None:
    """Show a decision in full, and approve it for one run.

    The approval is bound to the action, the input, the versions read and the policy. The gate checks them again
    when the agent executes. It asks first only on a terminal.
    """
    with _show_request(id, name, rationale, as_json) as (client, request):
        if request.state != "approval_required":
            raise Refused("not_waiting", f"it is {request.state}, so there is nothing to approve", request.id)
        if not request.input_available:
            raise Refused("input_unavailable", "its input is erased or lost; reject it", request.id)
        state = _confirm_and_load_approver(client, name, "Approve this, for one run?", yes).approve(request, rationale)
    message = "Approved, for one run." if state == "approved" else "Your approval is recorded. It needs more to run."
    _print_result(request, state, message, as_json)


@click.command()
@_add_answer_options
def reject(id: str, name: str, rationale: str, yes: bool, as_json: bool) -> None:
    """Show a decision in full, and reject it. This also takes back an approval that has not been used."""
    with _show_request(id, name, rationale, as_json) as (client, request):
        if request.state not in ("approval_required", "approved"):
            raise Refused("not_waiting", f"it is {request.state}, so there is nothing to reject", request.id)
        state = _confirm_and_load_approver(client, name, "Reject this?", yes).reject(request, rationale)
    _print_result(request, state, "Rejected. Its task and resources are free.", as_json)


@click.command()
@_add_answer_options
@click.option("--happened", is_flag=True, help="It took effect. Its task stays done.")
@click.option("--did-not-happen", is_flag=True, help="It did not. Its task can be proposed again.")
def settle(id: str, name: str, rationale: str, yes: bool, as_json: bool, happened: bool, did_not_happen: bool) -> None:
    """Record whether a decision took effect, after its agent crashed or failed while running it.

    First check the system that it acted on: the ledger cannot know. `ledger approvals --unsettled` lists them.
    """
    if happened == did_not_happen:
        raise click.UsageError("give one of --happened and --did-not-happen")
    with _show_request(id, name, rationale, as_json) as (client, request):
        if not request.unsettled:
            raise Refused("nothing_to_settle", f"it is {request.state}, and its outcome is not in doubt", request.id)
        question = f"Record that this {'happened' if happened else 'did not happen'}?"
        state = _confirm_and_load_approver(client, name, question, yes).settle(
            request, happened=happened, rationale=rationale
        )
    message = "Settled: it happened." if happened else "Settled: it did not happen, and its task is free."
    _print_result(request, state, message, as_json)


@contextmanager
def _show_request(id: str, name: str, rationale: str, as_json: bool) -> Iterator[tuple[Book, Request]]:
    """Print and yield the request `id`. The approver signs this snapshot, even if the decision changes meanwhile."""
    if len(rationale) > MAX_TEXT_LENGTH:
        raise InvalidInput(f"--rationale has {len(rationale):,} characters; expected at most {MAX_TEXT_LENGTH:,}")
    with ledger.connect() as client:
        key = client.home.keyring.get_public_key(name)
        zone = client.request(id).zone
        with client.current(zone).open_view(zone) as state:  # this also expires overdue decisions
            grant = state.get_active_grant(key)
        if grant is None or grant.role != "approver":
            raise Refused("not_authorized", f"{name} is not an approver in {zone}; see `ledger approver list`")
        request = client.request(id)
        with redirect_stdout(sys.stderr if as_json else sys.stdout):  # with --json the approver must still see it
            print_request(request)
            click.echo()
        try:
            yield client, request
        except NoVerdict as error:
            raise Unconfirmed(
                "no gatekeeper confirmed your answer, but it may be in the log, where it counts. Check that the broker"
                f" and `ledger serve` are running, then run `ledger show {request.id}`"
            ) from error


def _confirm_and_load_approver(client: Book, name: str, question: str, yes: bool) -> Approver:
    if not yes and sys.stdin.isatty():
        click.confirm(question, abort=True, err=True)
    return client.approver(name)


def _print_result(request: Request, state: str, message: str, as_json: bool) -> None:
    if as_json:
        print_json(request_to_dict(request) | {"state": state})
    else:
        click.echo(message)
