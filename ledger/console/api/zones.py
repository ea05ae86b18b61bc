"""Zone settings, the frontier, and previewing and applying a change."""

from hashlib import sha256
from statistics import fmean
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ledger.analytics.metrics import Gate
from ledger.client.principal_client import build_model
from ledger.console.api.request_context import RequestBody, RequestContext, SignedActionBody
from ledger.console.reader import ScopedReader
from ledger.core import coordinates
from ledger.core.format.events import Home
from ledger.core.format.fields import Ratio
from ledger.core.policy import Policy
from ledger.errors import InvalidInput, Refused
from ledger.planning import model
from ledger.policy_file import format_policy

router = APIRouter(tags=["Zones"])

_MAX_CHANGED_VERDICTS = 100


class ZoneSummary(BaseModel):
    zone: str
    events: int
    owns: list[str]
    takes_the_rest: bool = Field(description="Whether it owns the planet's names that match no zone's patterns.")
    strength: float
    observe: bool
    gate: Gate
    awaiting_approval: int


class ZoneList(BaseModel):
    zones: list[ZoneSummary]
    total: int


class ZoneDetails(ZoneSummary):
    policy: str = Field(description="In the policy file format.")


class Frontier(BaseModel):
    """Predicted, from the parameters in the zone's policy and the agents that are active on its planet."""

    planet: str
    agents: int
    position: model.Forecast
    frontier: list[model.Forecast]
    min_strength: list[tuple[int, float]] = Field(description="Pairs of zone count and minimum strength.")


class ZoneChangeBody(RequestBody):
    """An omitted field is unchanged."""

    strength: Ratio | None = None
    owns: list[str] | None = None


class ChangePreview(BaseModel):
    what_if: dict[str, Any] = Field(
        description=f"The simulation, with its first {_MAX_CHANGED_VERDICTS} changed verdicts."
    )
    changed: int
    policy_changes: bool = Field(description="If true, decisions that have not yet run must be proposed again.")
    seen: str = Field(description="A hash of the change and of the zone's current settings.")


class ApplyChangeBody(ZoneChangeBody, SignedActionBody):
    seen: str = Field(description="The value that the what-if returned.")


class _ChangePlan(NamedTuple):
    policy: Policy | None
    owns: list[str] | None
    digest: str


@router.get("/zones")
def list_zones(
    context: RequestContext,
    zone: str = "*",
    skip: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 25,
) -> ZoneList:
    reader, pattern = context.reader, coordinates.parse_pattern(zone)
    names = [name for name in reader.snapshots if coordinates.matches_coordinate(pattern, name)]
    return ZoneList(zones=[_summarize_zone(reader, name) for name in names[skip : skip + limit]], total=len(names))


@router.get("/zones/{zone}")
def get_zone(context: RequestContext, zone: str) -> ZoneDetails:
    policy = context.reader.get_zone_configuration(zone).policy
    return ZoneDetails(**dict(_summarize_zone(context.reader, zone)), policy=format_policy(policy))


@router.get("/zones/{zone}/frontier")
def get_frontier(context: RequestContext, zone: str) -> Frontier:
    """Compare the planet's strength and zone count with the best trade-offs. Only zones in your scope count."""
    parameters = context.reader.get_zone_configuration(zone).policy.model
    planet = coordinates.get_planet(zone)
    planet_zones = [
        each.metrics for name, each in context.reader.snapshots.items() if coordinates.matches_coordinate(planet, name)
    ]
    planet_model = model.Model(
        max(sum(len(metrics.agents) for metrics in planet_zones), 1),
        alpha=parameters.conflict_coefficient,
        delta=parameters.cooperation_cost,
        base=parameters.base_throughput,
    )
    max_zones = max(planet_model.compute_practical_zones(), len(planet_zones) + 1)
    mean_strength = fmean(metrics.gate.strength for metrics in planet_zones)
    return Frontier(
        planet=planet,
        agents=planet_model.agents,
        position=model.forecast(planet_model, mean_strength, len(planet_zones)),
        frontier=model.compute_frontier(planet_model, max_zones),
        min_strength=[
            (count, planet_model.compute_min_strength(count))
            for count in model.sample_zone_counts(planet_model, max_zones)
        ],
    )


@router.post("/zones/{zone}/what-if")
def preview_change(context: RequestContext, zone: str, body: ZoneChangeBody) -> ChangePreview:
    """Evaluate the latest requests again under the change, without writing to the log."""
    plan = _plan_change(context, zone, body)
    result = context.reader.simulate_change(zone, plan.policy, plan.owns)
    return ChangePreview(
        what_if=result | {"changes": result["changes"][:_MAX_CHANGED_VERDICTS]},
        changed=len(result["changes"]),
        policy_changes=plan.policy is not None,
        seen=plan.digest,
    )


@router.patch("/zones/{zone}", status_code=204)
def apply_change(context: RequestContext, zone: str, body: ApplyChangeBody) -> None:
    """Sign a previewed change with the root key."""
    plan = _plan_change(context, zone, body)
    if plan.digest != body.seen:
        raise Refused("not_as_shown", f"the change or zone {zone} differs from the what-if; run the what-if again")
    context.change_zone(zone, plan.owns, plan.policy.strength if plan.policy else None, body.passphrase)


def _plan_change(context: RequestContext, zone: str, change: ZoneChangeBody) -> _ChangePlan:
    context.reader.refresh_zone(zone)
    current, planet = _summarize_zone(context.reader, zone), coordinates.get_planet(zone)
    current_policy, policy_hash, ownership = context.reader.get_zone_configuration(zone)
    policy = owns = None
    if change.strength not in (None, current.strength):
        policy = current_policy.model_copy(update={"strength": change.strength})
    if change.owns not in (None, current.owns):
        if not any(coordinates.contains_pattern(pattern, planet) for pattern in context.viewer.scope):
            scope = ", ".join(context.viewer.scope)
            raise Refused("not_authorized", f"changing `owns` needs all of {planet} in your scope, which is {scope}")
        owns = build_model(Home, zone=zone, owns=change.owns).owns
    if policy is None and owns is None:
        raise InvalidInput(f"zone {zone} already has these settings; change `strength` or `owns`")
    basis = zone, policy_hash, ownership and ownership.version, change.strength, owns
    return _ChangePlan(policy, owns, sha256(ascii(basis).encode()).hexdigest())


def _summarize_zone(reader: ScopedReader, zone: str) -> ZoneSummary:
    policy, _, ownership = reader.get_zone_configuration(zone)
    owners, head = ownership.homes if ownership else [], reader.heads[zone]
    return ZoneSummary(
        zone=zone,
        events=head.size,
        owns=[pattern for owner in owners if owner.zone == zone for pattern in owner.owns],
        takes_the_rest=bool(owners) and owners[0].zone == zone,
        strength=policy.strength,
        observe=policy.observe,
        gate=reader.snapshots[zone].metrics.gate,
        awaiting_approval=head.pending_count,
    )
