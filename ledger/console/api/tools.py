"""Synthesized tools, and the ROC curve of each verifier."""

from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ledger.console.api.request_context import RequestContext
from ledger.reliability.detection import Trial, compute_roc_area, compute_roc_curve

router = APIRouter(tags=["Tools and verifiers"])

_MAX_CURVE_POINTS = 200


class RocCurve(BaseModel):
    points: list[tuple[float, float, float]] = Field(description="Threshold, false accept rate and hit rate.")
    area: float
    best: dict[str, Any] = Field(description="The point with the fewest errors, as in `ledger reliability`.")


class VerifierStatistics(BaseModel):
    name: str
    correct: int
    wrong: int
    curve: RocCurve | None = Field(description="Null until audits have found both correct and wrong outputs.")


class ToolList(BaseModel):
    tools: list[dict[str, Any]] = Field(description="Newest first, in the format of `ledger tools list --json`.")
    total: int


@router.get("/tools")
def list_tools(
    context: RequestContext, skip: Annotated[int, Query(ge=0)] = 0, limit: Annotated[int, Query(ge=1, le=200)] = 25
) -> ToolList:
    tools, total = context.reader.list_tools(skip, limit)
    return ToolList(tools=tools, total=total)


@router.get("/tools/{id}")
def get_tool(context: RequestContext, id: str) -> dict[str, Any]:
    """Return the tool's gap, spec, code, report and approvals, in the format of `ledger tools show --json`."""
    return context.reader.get_tool_provenance(id)


@router.get("/verifiers")
def list_verifiers(context: RequestContext) -> list[VerifierStatistics]:
    """Measure each verifier on each zone's latest findings."""
    trials: dict[str, list[Trial]] = defaultdict(list)
    for snapshot in context.reader.snapshots.values():
        for name, zone_trials in snapshot.trials.items():
            trials[name] += zone_trials
    return [_measure_verifier(name, trials[name]) for name in sorted(trials)]


def _measure_verifier(name: str, trials: list[Trial]) -> VerifierStatistics:
    correct_count, curve = sum(trial.correct for trial in trials), None
    if 0 < correct_count < len(trials):
        all_points = compute_roc_curve(trials)
        sampled = all_points[:: -(len(all_points) // _MAX_CURVE_POINTS + 1)][::-1]
        curve = RocCurve(
            points=[(each.threshold, each.false_accepts / each.wrong, each.hits / each.correct) for each in sampled],
            area=compute_roc_area(all_points),
            best=min(all_points, key=lambda point: point.compute_mean_cost(1, 1)).row(),
        )
    return VerifierStatistics(name=name, correct=correct_count, wrong=len(trials) - correct_count, curve=curve)
