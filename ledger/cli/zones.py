"""`ledger zone`."""

import math
from typing import Any, NamedTuple

import click

import ledger
from ledger.admin.admin import override_policy
from ledger.cli.options import combine_options
from ledger.cli.output import json_option, print_json, print_table
from ledger.cli.passphrase_prompt import InteractiveAdmin
from ledger.client.client import Book
from ledger.client.principal_client import build_model
from ledger.core import coordinates
from ledger.core.format.events import Home
from ledger.core.policy import Policy
from ledger.errors import InvalidInput
from ledger.gatekeeper.channel import make_unknown_zone_error
from ledger.policy_file import format_policy, read_policy, serialize_policy
from ledger.text import escape_unprintable

_zone_argument = click.argument("name", metavar="ZONE", callback=lambda _, __, text: coordinates.parse_zone(text))
_rationale_option = click.option("--rationale", required=True, metavar="TEXT", help="What happened. It is permanent.")


class _ZoneInfo(NamedTuple):
    name: str
    owns: list[str]
    is_default: bool  # owns the names that no pattern on its planet matches
    policy: Policy
    event_count: int

    @property
    def mode(self) -> str:
        return "observe" if self.policy.observe else "enforce"

    @property
    def ownership_text(self) -> str:
        return ", ".join([*self.owns, *["(whatever no other zone owns)"] * self.is_default]) or "(nothing)"

    def to_dict(self) -> dict[str, Any]:
        fields = {"zone": self.name, "owns": self.owns, "takes_the_rest": self.is_default, "events": self.event_count}
        return fields | {"strength": self.policy.strength, "observe": self.policy.observe}


def _reject_nan(_context: click.Context, _parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise InvalidInput(f"--strength is a number from 0 to 1, not {value}")
    return value


_zone_options = combine_options(
    click.option("--owns", metavar="PATTERN", multiple=True, help="Tasks and resources, like 'order/*'. Repeatable."),
    click.option(
        "--strength", metavar="G", type=click.FloatRange(0, 1), callback=_reject_nan, help="How strict the gate is."
    ),
    click.option("--observe/--enforce", default=None, help="Only record what would be refused, or refuse it."),
    click.option("--policy", "file", metavar="FILE", help="The whole policy; see `ledger policy starter`."),
)


@click.group()
def zone() -> None:
    """Add, list and change zones. A zone is one log with one gate, named like G1.U1.P1.Z1."""


@zone.command()
@_zone_argument
@_zone_options
def add(name: str, owns: tuple[str, ...], strength: float | None, observe: bool | None, file: str | None) -> None:
    """Open a zone. The first on a planet owns every name that no other zone does.

    Without --policy, it starts with the policy that governs its names now; with no names, the planet's first zone's.

    \b
    ledger zone add G1.U1.P1.Z1
    ledger zone add G1.U1.P1.Z2 --owns 'order/*' --owns 'refund/*' --policy policy.yaml
    """
    policy = None if file is None else read_policy(file)
    patterns = _parse_patterns(name, owns)
    with ledger.connect() as client:
        if name in client.zones(name) and _is_in_ownership_map(client, name):
            raise InvalidInput(f"zone {name} exists already; change it with `ledger zone set`")
        InteractiveAdmin(client).add_zone(name, owns=patterns, policy=policy, strength=strength, observe=observe)
        _print_zone("Added", _get_zone_info(client, name))


@zone.command("set")
@_zone_argument
@_zone_options
@click.option("--owns-nothing", is_flag=True, help="Drop all of its patterns.")
@click.option("--allow-weaker-policy", is_flag=True, help="Move names even to a zone whose policy is weaker.")
@click.option("--what-if", is_flag=True, help="Change nothing; show the forecast and the verdicts that would differ.")
@json_option
def set_zone(
    name: str,
    owns: tuple[str, ...],
    strength: float | None,
    observe: bool | None,
    file: str | None,
    owns_nothing: bool,
    allow_weaker_policy: bool,
    what_if: bool,
    as_json: bool,
) -> None:
    """Change a zone. Settings that you omit keep their values.

    --owns replaces all of its patterns, and --policy the whole policy. After any change of policy, decisions that
    have not yet run are refused, approved or not, and must be proposed again.
    """
    if owns and owns_nothing:
        raise click.UsageError("give --owns or --owns-nothing, not both")
    if not (owns or owns_nothing) and (strength, observe, file) == (None, None, None):
        raise click.UsageError("name something to change: --owns, --strength, --observe, --enforce or --policy")
    patterns = _parse_patterns(name, owns) if owns or owns_nothing else None
    file_policy = None if file is None else read_policy(file)
    with ledger.connect() as client:
        before = _get_zone_info(client, name)
        policy = override_policy(file_policy or before.policy, strength, observe)
        if what_if:
            return _print_forecast(client, name, policy, patterns, as_json)
        InteractiveAdmin(client).set_zone(
            name,
            owns=patterns,
            policy=file_policy,
            strength=strength,
            observe=observe,
            allow_weaker_policy=allow_weaker_policy,
        )
        after = _get_zone_info(client, name)
    if as_json:
        return print_json(after.to_dict())
    _print_zone("Set", after)
    if policy != before.policy:
        click.echo("The policy changed, so decisions that had not yet run must be proposed again.")
    return None


def _print_forecast(client: Book, name: str, policy: Policy, owns: list[str] | None, as_json: bool) -> None:
    from ledger.cli.forecasts import print_what_if
    from ledger.planning.whatif import what_if

    forecast = what_if(client, name, policy=policy, owns=owns)
    if as_json:
        print_json(forecast.row())
    else:
        print_what_if(forecast)
        click.echo("Nothing was changed.")


@zone.command("list")
@click.argument("pattern", default="*")
@json_option
def list_zones(pattern: str, as_json: bool) -> None:
    """List the zones that agents work in; with a PATTERN such as G1.U2, only those."""
    with ledger.connect() as client:
        zones = [_get_zone_info(client, name) for name in client.zones(pattern)]
    if as_json:
        for each in zones:
            print_json(each.to_dict())
    else:
        rows = (
            (each.name, each.mode, each.policy.strength, f"{each.event_count:,}", each.ownership_text) for each in zones
        )
        print_table(["Zone", "Mode", "Strength", "Events", "Owns"], rows, empty="No zones. See `ledger zone add -h`.")


@zone.command()
@_zone_argument
@json_option
def show(name: str, as_json: bool) -> None:
    """Print the policy in force, as a file that --policy reads.

    \b
    ledger zone show G1.U1.P1.Z1 > policy.yaml
    """
    with ledger.connect() as client:
        info = _get_zone_info(client, name)
    if as_json:
        print_json(info.to_dict() | {"policy": serialize_policy(info.policy)})
    else:
        click.echo(f"# Zone {name}, {info.event_count:,} events\n# Owns {escape_unprintable(info.ownership_text)}")
        click.echo(format_policy(info.policy), nl=False)


@zone.command("record-loss")
@_zone_argument
@_rationale_option
def record_loss(name: str, rationale: str) -> None:
    """Accept that a zone's log has lost its tail, so that the zone accepts work again.

    Restore the complete log instead if you can. The loss shows in every later audit. Open grants are voided, and
    their outcomes are marked unknown.
    """
    with ledger.connect() as client:
        if not coordinates.is_directory(name):  # a directory with a lost tail cannot be read
            _require_zone(client, name)
        InteractiveAdmin(client).record_loss(name, rationale)
    click.echo(f"Recorded a loss in {name}. See what is in doubt with `ledger approvals --unsettled`.")
    click.echo("Repeat any revocation, key rotation, erasure or change of policy that was made in the lost part.")


@zone.command("confirm-final")
def confirm_final() -> None:
    """State that nothing was written to the original of this copied home, so that its open grants stay valid."""
    with ledger.connect() as client:
        InteractiveAdmin(client).confirm_final()
    click.echo("The grants that were open in the copy are valid. Do not use the original again.")


@zone.command("reset-clock")
@click.argument("name", metavar="[ZONE]", required=False)
@_rationale_option
def reset_clock(name: str | None, rationale: str) -> None:
    """Set the zones' time back to this machine's, after a gatekeeper's clock ran ahead.

    This resets ZONE and every other zone that is ahead, including audit zones and directories.
    """
    with ledger.connect() as client:
        if name is not None:
            _require_zone(client, coordinates.parse_zone(name))
        reset_zones = InteractiveAdmin(client).reset_clock(name, rationale)
    click.echo(f"The time in {', '.join(reset_zones)} is now this machine's." if reset_zones else "No zone is ahead.")


def _parse_patterns(name: str, owns: tuple[str, ...]) -> list[str]:
    return build_model(Home, zone=name, owns=list(dict.fromkeys(owns))).owns


def _require_zone(client: Book, name: str) -> None:
    if name != coordinates.ROOT_DIRECTORY and not client.connection.replica.is_listed(name):
        raise make_unknown_zone_error(name)


def _is_in_ownership_map(client: Book, name: str) -> bool:
    """Return whether the ownership map has the zone `name`. It does not after an interrupted `zone add`."""
    with client.connection.replica.open_view(coordinates.get_directory_zone(name)) as directory:
        ownership_map = directory.territories.get(coordinates.get_planet(name))
    return ownership_map is not None and any(
        home.zone == name for home in ownership_map.moving_from or ownership_map.homes
    )


def _get_zone_info(client: Book, name: str) -> _ZoneInfo:
    _require_zone(client, name)
    with client.connection.replica.open_view(name) as state:
        ownership_map = state.territories.get(coordinates.get_planet(name))
        homes = ownership_map.homes if ownership_map else []
        owns = [pattern for home in homes if home.zone == name for pattern in home.owns]
        return _ZoneInfo(name, owns, bool(homes) and homes[0].zone == name, state.policy, state.size)


def _print_zone(verb: str, info: _ZoneInfo) -> None:
    click.echo(
        escape_unprintable(
            f"{verb} {info.name}: {info.mode}, strength {info.policy.strength:g}, owns {info.ownership_text}"
        )
    )
