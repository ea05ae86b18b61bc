"""Shared by the adapter examples: a ledger in a temporary directory, where a refund above 500 needs approval."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ledger
from ledger.policy_file import read_policy

AGENT = "G1.U1.P1.Z1.A1"


@contextmanager
def example_ledger() -> Iterator[ledger.Book]:
    with tempfile.TemporaryDirectory() as directory, ledger.create(directory, passphrases=False) as client:
        admin = client.admin()
        admin.add_zone("G1.U1.P1.Z1", policy=read_policy(Path(__file__).with_name("refunds.yaml")))
        admin.add_agent(AGENT)
        admin.add_approver("reviewer", "G1")
        yield client


def approve(client: ledger.Book) -> None:
    """Approve every pending request, as a person would with `ledger approve`."""
    for request in client.approvals():
        print("approving", request.proposal.action, request.input)
        client.approver("reviewer").approve(request.id)


def refund(order: int, amount: int) -> str:
    """Pay an order back."""
    return f"refunded {amount}"
