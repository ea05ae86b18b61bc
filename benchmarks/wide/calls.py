"""Probes for the SDK, on an open client. The blocking calls run the same coroutines as the asyncio ones."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

import ledger
from benchmarks.environment import AGENT, ZONE
from benchmarks.wide.context import SPARE_ZONE, ProbeContext
from benchmarks.wide.probe import Action, Interface, Probe
from benchmarks.wide.shapes import HOT_RESOURCE
from benchmarks.workload import RATIONALE
from ledger.core.policy import Policy


def _prepare_first_hundred(read: Callable[..., Iterable[object]], *arguments: object, **options: object) -> Action:
    return lambda: list(islice(read(*arguments, **options), 100))


def _connect_and_record(context: ProbeContext) -> None:
    with ledger.connect(context.built_ledger.home) as client:
        client.agent(AGENT).record(RATIONALE)


async def _record_concurrently(context: ProbeContext) -> None:
    async with ledger.connect_async(context.built_ledger.home) as client:
        agent = client.agent(AGENT)
        await asyncio.gather(*(agent.record(RATIONALE) for _ in range(100)))


def _execute_decision(decision: ledger.Decision) -> None:
    with decision.execute() as run:
        run.output = {"refunded": 40}


def _start_decision(context: ProbeContext) -> ledger.Decision:
    (decision := context.propose_refund()).start()
    return decision


def _buffer_events(context: ProbeContext) -> ledger.Agent:
    for _ in range(100):
        context.agent.record(RATIONALE, wait=False)
    return context.agent


def _make_changed_policy(context: ProbeContext) -> Policy:
    policy = context.admin.get_policy(ZONE)
    return policy.model_copy(update={"max_attempts": 11 - policy.max_attempts})


_PREPARERS: dict[str, Callable[[ProbeContext], Action]] = {
    "Book.close, after connecting and one record": lambda ctx: partial(_connect_and_record, ctx),
    "Book.agent": lambda ctx: partial(ctx.client.agent, AGENT),
    "Book.approver": lambda ctx: partial(ctx.client.approver, "reviewer"),
    "Book.admin": lambda ctx: ctx.client.admin,
    "Book.zones": lambda ctx: ctx.client.zones,
    "Book.current": lambda ctx: ctx.client.current,
    "Book.approvals": lambda ctx: ctx.client.approvals,
    "Book.unsettled": lambda ctx: ctx.client.unsettled,
    "Book.request": lambda ctx: partial(ctx.client.request, ctx["late"]),
    "Book.timeline, the first 100": lambda ctx: _prepare_first_hundred(ctx.client.timeline),
    "Book.timeline, the last 100": lambda ctx: _prepare_first_hundred(ctx.client.timeline, last=100),
    "Book.timeline, the hot resource": lambda ctx: _prepare_first_hundred(
        ctx.client.timeline, resource=HOT_RESOURCE, last=100
    ),
    "Book.timeline, a kind that is absent": lambda ctx: _prepare_first_hundred(ctx.client.timeline, kinds=["loss"]),
    "Book.timeline, a signer that is rare": lambda ctx: _prepare_first_hundred(ctx.client.timeline, agent="tuner"),
    "Book.live_timeline, opening": lambda ctx: lambda: ctx.enter_context(ctx.client.live_timeline(past=False)),
    "Book.show, the first note": lambda ctx: partial(ctx.client.show, ctx["first"]),
    "Book.show, an early decision": lambda ctx: partial(ctx.client.show, ctx["early"]),
    "Book.show, a late decision": lambda ctx: partial(ctx.client.show, ctx["late"]),
    "Book.dependents, the first 100": lambda ctx: _prepare_first_hundred(ctx.client.dependents, ctx["first"]),
    "Book.metrics": lambda ctx: ctx.client.metrics,
    "Book.alerts": lambda ctx: ctx.client.alerts,
    "Agent.record": lambda ctx: partial(ctx.agent.record, RATIONALE, input={"order": 17}),
    "Agent.record, citing the chain's end": lambda ctx: partial(
        ctx.agent.record, RATIONALE, depends_on=[ctx["recent"]]
    ),
    "Agent.record, 100 under asyncio": lambda ctx: lambda: asyncio.run(_record_concurrently(ctx)),
    "Agent.flush": lambda ctx: _buffer_events(ctx).flush,
    "Agent.propose": lambda ctx: ctx.propose_refund,
    "Agent.propose, with a key": lambda ctx: partial(ctx.propose_refund, key=ctx.generate_name()),
    "Agent.propose, citing the chain's end": lambda ctx: partial(ctx.propose_refund, depends_on=[ctx["recent"]]),
    "Agent.propose, and executing on the hot resource": lambda ctx: (
        lambda: _execute_decision(ctx.propose_refund(writes=[HOT_RESOURCE]))
    ),
    "Agent.gated": lambda ctx: partial(ctx.agent.gated("refund", rationale=RATIONALE)(lambda order: 40), 17),
    "Agent.decision": lambda ctx: partial(ctx.agent.decision, ctx["early"]),
    "Agent.version": lambda ctx: partial(ctx.agent.version, HOT_RESOURCE),
    "Agent.report_change": lambda ctx: partial(ctx.agent.report_change, ctx.generate_name(), "v1", replaces=None),
    "Agent.declare": lambda ctx: partial(ctx.agent.declare, "Does anything"),
    "Decision.state": lambda ctx: partial(getattr, ctx.propose_refund(), "state"),
    "Decision.execute": lambda ctx: partial(_execute_decision, ctx.propose_refund()),
    "Decision.start": lambda ctx: ctx.propose_refund().start,
    "Decision.finish": lambda ctx: _start_decision(ctx).finish,
    "Decision.cancel": lambda ctx: ctx.propose_refund().cancel,
    "Decision.renew": lambda ctx: ctx.propose_refund().renew,
    "Decision.settle": lambda ctx: partial(ctx.agent.decision(ctx.create_unsettled_decision()).settle, happened=True),
    "Approver.approve": lambda ctx: partial(ctx.reviewer.approve, ctx.create_held_decision()),
    "Approver.reject": lambda ctx: partial(ctx.reviewer.reject, ctx.create_held_decision()),
    "Approver.settle": lambda ctx: partial(ctx.reviewer.settle, ctx.create_unsettled_decision(), happened=True),
    "Approver.judge": lambda ctx: partial(ctx.reviewer.judge, ctx.record_evidence(), "invalid", "Wrong"),
    "Approver.acknowledge": lambda ctx: partial(ctx.reviewer.acknowledge, ctx.create_alert()),
    "Toolbox.call": lambda ctx: partial(ctx.toolbox.call, ctx["tool"], n=3),
    "Admin.get_policy": lambda ctx: partial(ctx.admin.get_policy, ZONE),
    "Admin.list_grants": lambda ctx: ctx.admin.list_grants,
    "Admin.add_agent": lambda ctx: partial(ctx.admin.add_agent, f"{ZONE}.A{ctx.generate_number()}"),
    "Admin.add_approver": lambda ctx: partial(ctx.admin.add_approver, ctx.generate_name(), "G1"),
    "Admin.grant_role": lambda ctx: partial(ctx.admin.grant_role, "auditor", ctx.generate_name(), "G1"),
    "Admin.rotate_key": lambda ctx: partial(ctx.admin.rotate_key, ctx.create_agent()),
    "Admin.revoke_keys": lambda ctx: partial(ctx.admin.revoke_keys, ctx.create_agent()),
    "Admin.rotate_root": lambda ctx: ctx.admin.rotate_root,
    "Admin.add_zone": lambda ctx: partial(ctx.admin.add_zone, f"G1.U1.P1.Z{ctx.generate_number()}"),
    "Admin.set_zone": lambda ctx: partial(ctx.admin.set_zone, ZONE, policy=_make_changed_policy(ctx)),
    # A repeat returns the previous round's names to ZONE, whose policy other probes may have weakened.
    "Admin.set_boundaries": lambda ctx: partial(
        ctx.admin.set_boundaries, {SPARE_ZONE: ["spare/*", f"{ctx.generate_name()}/*"]}, allow_weaker_policy=True
    ),
    "Admin.erase_event": lambda ctx: partial(ctx.admin.erase_event, ctx.record_evidence()),
    "Admin.erase_expired": lambda ctx: ctx.admin.erase_expired,
    "Admin.reset_clock": lambda ctx: partial(ctx.admin.reset_clock, ZONE, "Drill"),
}

INTERFACE = Interface(
    "sdk",
    [Probe(*item) for item in _PREPARERS.items()],
    {
        **dict.fromkeys(("Book.id", "Book.root_key"), "reads the home's settings"),
        "Book.verify": "is the replay `verify`",
        "Admin.erase_subject": "is the replay `erase --subject`",
        "Admin.record_loss": "would permanently mark a reused ledger",
        "Admin.confirm_final": "writes one row for each zone",
        "Admin.upgrade": "writes one event to each older zone, and a benchmark's ledger has none",
        "Admin.widen_grant": "writes the grant that `Admin.grant_role` does",
        "Admin.open_writer": "is part of every call that writes",
    },
)
