"""Metrics for each zone, in order of urgency."""

import heapq
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ledger.analytics.metrics import AgentFigures, BatchFigures, Gate, Measured, Metrics, Predicted
from ledger.console.api.request_context import RequestContext
from ledger.core import coordinates
from ledger.core.entries import format_timestamp
from ledger.core.format.fields import SECOND

router = APIRouter(tags=["Overview"])

_MAX_RANKED_ROWS = 8


class VerificationSummary(BaseModel):
    time: str
    ok: bool
    events_since: int


class ZoneRow(BaseModel):
    zone: str
    events: int
    measured: Measured = Field(description="Over the last hour of the zone's own clock.")
    predicted: Predicted
    gate: Gate
    open_alerts: int
    verified: VerificationSummary | None = Field(description="The last `ledger verify` in this home.")


class Overview(BaseModel):
    events: int
    zone_count: int
    attempts: int
    conflicts_prevented: int
    conflicts_landed: int
    zones: list[ZoneRow]
    agents: list[AgentFigures] = Field(description="Defecting agents first, then by ascending evidence rate.")
    batches: list[tuple[str, BatchFigures]] = Field(description="Zone and batch, by ascending completion rate.")


class SeriesSample(BaseModel):
    time: str
    attempts: int
    conflict_rate: float | None
    predicted: Predicted


@router.get("/overview")
def get_overview(
    context: RequestContext,
    zone: str = "*",
    skip: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 8,
) -> Overview:
    pattern, verifications = coordinates.parse_pattern(zone), context.reader.get_last_verifications()
    zone_metrics = [
        each.metrics for name, each in context.reader.snapshots.items() if coordinates.matches_coordinate(pattern, name)
    ]

    def build_row(metrics: Metrics) -> ZoneRow:
        verified = None
        if verification := verifications.get(metrics.zone):
            verified = VerificationSummary(
                time=format_timestamp(verification.time),
                ok=verification.ok,
                events_since=max(metrics.position - verification.size, 0),
            )
        copied_fields = {
            name: getattr(metrics, name) for name in ("zone", "measured", "predicted", "gate", "open_alerts")
        }
        return ZoneRow(events=metrics.position, verified=verified, **copied_fields)

    def rank_zone(metrics: Metrics) -> tuple[bool, int, float, int]:
        excess = (metrics.measured.conflict_rate or 0) - (metrics.predicted.conflict_rate_high or 0)
        return (
            metrics.zone in verifications and not verifications[metrics.zone].ok,
            metrics.open_alerts,
            max(excess, 0),
            metrics.measured.attempts,
        )

    batches = ((metrics.zone, batch) for metrics in zone_metrics for batch in metrics.batches)
    return Overview(
        events=sum(metrics.position for metrics in zone_metrics),
        zone_count=len(zone_metrics),
        attempts=sum(metrics.measured.attempts for metrics in zone_metrics),
        conflicts_prevented=sum(metrics.measured.conflicts_prevented for metrics in zone_metrics),
        conflicts_landed=sum(metrics.measured.conflicts_landed for metrics in zone_metrics),
        zones=[
            build_row(metrics) for metrics in sorted(zone_metrics, key=rank_zone, reverse=True)[skip : skip + limit]
        ],
        agents=heapq.nsmallest(
            _MAX_RANKED_ROWS, (agent for metrics in zone_metrics for agent in metrics.agents), key=_rank_agent
        ),
        batches=heapq.nsmallest(_MAX_RANKED_ROWS, batches, key=lambda each: each[1].completion_rate),
    )


@router.get("/zones/{zone}/series")
def get_series(
    context: RequestContext, zone: str, seconds: Annotated[int, Query(ge=10, le=6 * 3600)] = 3600
) -> list[SeriesSample]:
    """Return the measured and predicted conflict rate of each ten-second interval that has an attempt."""
    return [
        SeriesSample(
            time=format_timestamp(point.time),
            attempts=point.measured.attempts,
            conflict_rate=point.measured.conflict_rate,
            predicted=point.predicted,
        )
        for point in context.reader.get_series(zone, seconds * SECOND)
        if point.measured.attempts
    ]


def _rank_agent(agent: AgentFigures) -> tuple[bool, float, float]:
    return agent.cooperating, agent.evidence_rate, -agent.defection_rate
