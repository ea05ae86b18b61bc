"""The demo's agents. Each runs in a process of its own, and knows the others only through the ledger."""

import time
from collections.abc import Callable
from contextlib import suppress

from ledger.client.blocking import Agent, Decision
from ledger.core.policy import Condition, Policy, Rule
from ledger.errors import Refused

TIMEOUT_SECONDS = 90.0  # seconds

REFUNDS_ZONE, WAREHOUSE_ZONE = "G1.U1.P1.Z1", "G1.U1.P1.Z2"
OWNED_PATTERNS = {REFUNDS_ZONE: ["refund/*", "order/*"], WAREHOUSE_ZONE: ["stock/*", "shelf/*"]}
LARGE_AMOUNT = Condition(attribute="amount", operator=">", value=500.0)
POLICIES = {
    REFUNDS_ZONE: Policy(rules=[Rule(action="refund", when=[LARGE_AMOUNT], approvals=1)]),
    WAREHOUSE_ZONE: Policy(),
}
DUPLICATE_PAYMENTS = {17: 40, 18: 25, 19: 900}  # order → amount

BarrierWait = Callable[[], object]  # returns when every agent has called it


def refund_orders(agent: Agent, wait_for_agents: BarrierWait) -> None:
    """Work through the same queue as every other refund agent."""
    wait_for_agents()
    for order, amount in DUPLICATE_PAYMENTS.items():
        try:
            refund = propose_refund(agent, order, amount)
        except Refused as refusal:
            if refusal.reason != "duplicate_task":
                raise
            continue
        with refund.execute(timeout=TIMEOUT_SECONDS) as run:
            run.output = {"refunded": run.input["amount"]}
        if LARGE_AMOUNT.matches_attributes({"amount": float(amount)}):
            with suppress(Refused), refund.execute():  # what a framework does when it resumes a run twice
                pass


def propose_refund(agent: Agent, order: int, amount: int) -> Decision:
    check = agent.record(f"Order {order} was paid twice", output={"payments": [amount, amount]})
    return agent.propose(
        "refund",
        input={"order": order, "amount": amount},
        attributes={"amount": amount},
        rationale=f"Pay back {amount} on order {order}",
        task=f"refund/{order}",
        writes=[f"order/{order}"],
        depends_on=[check],
    )


def restock_item(agent: Agent, wait_for_agents: BarrierWait) -> None:
    """Read the stock at the same moment as another agent, then write it."""
    item = "stock/lamps"
    version = agent.version(item) or "v1"
    wait_for_agents()
    while True:
        try:
            update = agent.propose("restock", rationale="A delivery arrived", reads={item: version}, writes=[item])
        except Refused as refusal:
            if refusal.reason == "stale_read":
                version = agent.version(item) or version
            elif refusal.reason == "resource_held":
                time.sleep(0.25)
            else:
                raise
        else:
            with update.execute() as run:
                run.versions[item] = f"v{int(version[1:]) + 1}"
            return


def bypass_gate(agent: Agent, wait_for_agents: BarrierWait) -> None:
    """Propose the first writes to the gate. Then bypass it, and only record the writes afterwards."""
    wait_for_agents()
    for shelf in range(1, 6):
        with agent.propose("count", rationale=f"Shelf {shelf} is due", writes=[f"shelf/{shelf}"]).execute():
            pass
    for shelf in range(6, 18):
        agent.record(f"Changed the count of shelf {shelf}", writes=[f"shelf/{shelf}"])


BYPASSING_AGENT = f"{WAREHOUSE_ZONE}.A3"
AGENT_WORKLOADS: dict[str, Callable[[Agent, BarrierWait], None]] = {
    f"{REFUNDS_ZONE}.A1": refund_orders,
    f"{REFUNDS_ZONE}.A2": refund_orders,
    f"{WAREHOUSE_ZONE}.A1": restock_item,
    f"{WAREHOUSE_ZONE}.A2": restock_item,
    BYPASSING_AGENT: bypass_gate,
}
