"""The circuit breaker. While it is open, other zones cannot depend on events recorded since it opened.

    closed ──too many unprevented conflicts──▶ open ──cool-down──▶ half_open ──trial passed──▶ closed
                                                ▲──unprevented conflicts──┘

No agent can open it alone, or keep it open, unless policy sets `agents` to 1.
"""

from collections import Counter

from ledger.core.fold_result import AttemptCounted, BreakerStateChanged
from ledger.core.format.fields import MAX_TIME, SECOND
from ledger.core.rule_context import RuleContext
from ledger.core.state import BreakerRow, BreakerState, UnpreventedConflict, ZoneState


def count_attempt(context: RuleContext, agent: str, event_id: bytes) -> None:
    context.emit_signal(AttemptCounted(agent, event_id))
    head = context.zone.head
    if head.trial_end_attempt is not None and head.attempt_count >= head.trial_end_attempt:
        _set_state(context, "closed")
    head.attempt_count += 1


def count_unprevented_conflict(context: RuleContext, agent: str, event_id: bytes) -> None:
    zone, settings, breaker = context.zone, context.zone.policy.breaker, _get_breaker(context.zone)
    if not _is_enabled(zone) or breaker.state == "open":
        return
    recent = [each for each in breaker.conflicts if each.attempt > zone.head.attempt_count - settings.window]
    limit = settings.agents if breaker.state == "half_open" else settings.conflicts
    max_per_agent = -(-limit // settings.agents)
    breaker.conflicts = [*recent, UnpreventedConflict(zone.head.attempt_count, agent, event_id)]
    if Counter(each.agent for each in breaker.conflicts)[agent] > max_per_agent:
        breaker.conflicts.remove(next(each for each in breaker.conflicts if each.agent == agent))
    zone.breakers.put("", breaker)
    if len(breaker.conflicts) >= limit:
        _set_state(context, "open")


def advance_cooldown(context: RuleContext) -> None:
    """Start or end the cool-down. Like a lease, it starts at the next timestamp that a gatekeeper signs."""
    zone, breaker = context.zone, _get_breaker(context.zone)
    if breaker.state != "open":
        return
    if breaker.cooldown_deadline is None:
        breaker.cooldown_deadline = zone.head.now + max(round(zone.policy.breaker.cool_seconds * SECOND), 1)
        zone.breakers.put("", breaker)
    if breaker.cooldown_deadline <= zone.head.now:
        _set_state(context, "half_open")
    else:
        _schedule_deadline(zone, breaker.cooldown_deadline)


def close_if_disabled(context: RuleContext) -> None:
    if not _is_enabled(context.zone) and _get_breaker(context.zone).state != "closed":
        _set_state(context, "closed")


def restart_cooldown(zone: ZoneState) -> None:
    breaker = _get_breaker(zone)
    if breaker.state == "open":
        breaker.cooldown_deadline = None
        zone.breakers.put("", breaker)
        _schedule_deadline(zone, zone.head.now)


def _set_state(context: RuleContext, state: BreakerState) -> None:
    zone, previous = context.zone, _get_breaker(context.zone)
    opened_position = context.position if previous.state == "closed" else previous.opened_position
    zone.breakers.put("", BreakerRow(state, opened_position))
    zone.isolation.put(MAX_TIME - context.position, opened_position if state == "open" else MAX_TIME)
    zone.head.trial_end_attempt = zone.head.attempt_count + zone.policy.breaker.trial if state == "half_open" else None
    restart_cooldown(zone)
    context.emit_signal(BreakerStateChanged(state, tuple(each.event for each in previous.conflicts)))


def _get_breaker(zone: ZoneState) -> BreakerRow:
    return zone.breakers.get("") or BreakerRow()


def _is_enabled(zone: ZoneState) -> bool:
    """Observe mode disables the breaker: gated work can conflict there, and a policy trial must block nothing."""
    return zone.policy.breaker.enabled and not zone.policy.observe


def _schedule_deadline(zone: ZoneState, time: int) -> None:
    zone.head.next_deadline = min(time, zone.head.next_deadline or time)
