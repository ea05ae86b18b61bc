"""`ledger tools`: the registry of synthesized tools."""

import json
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import click

import ledger
from ledger.cli.options import combine_options
from ledger.cli.output import json_option, print_fields, print_json, print_table
from ledger.client.blocking import Agent, Approver
from ledger.client.client import Book
from ledger.core import coordinates
from ledger.errors import InvalidInput
from ledger.extension import review
from ledger.extension.provenance import find_tool, get_provenance
from ledger.extension.registry import Tool, list_registries
from ledger.extension.search import FullTextSearch, SearchBackend, find_nearest
from ledger.extension.statistics import compute_statistics, estimate_hours_to_cover
from ledger.text import escape_unprintable

_universe_option = click.option("--universe", metavar="PATTERN", default="*", help="Such as G1.U1. By default, all.")
_signer_option = click.option(
    "--as", "name", metavar="NAME", required=True, help="An approver, an auditor or its author."
)
_rationale_option = click.option("--rationale", metavar="TEXT", required=True, help="Why. It is kept for ever.")
_filter_options = combine_options(
    _universe_option,
    click.option("--type", metavar="TYPE", help="The JSON type of the output, such as integer."),
    click.option("--domain", metavar="NAME"),
    click.option("--dependency", metavar="NAME", help="Only tools that need this capability."),
    json_option,
)


class _ToolsGroup(click.Group):
    """Imports `validate` lazily, because only that command needs the `extension` extra."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, "validate"]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(name, command.get_short_help_str(100)) for name, command in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl([*rows, ("validate", "Try code against its spec in the sandbox.")])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name != "validate":
            return self.commands.get(cmd_name)
        command: click.Command = import_module("ledger.cli.tool_validation").validate
        return command


@click.group(cls=_ToolsGroup)
def tools() -> None:
    """Validate, find and roll back synthesized tools."""


@tools.command("list")
@click.option("--all", "withdrawn", is_flag=True, help="Also those that are deprecated, rolled back or disabled.")
@_filter_options
def list_tools(withdrawn: bool, universe: str, as_json: bool, **filters: str | None) -> None:
    """List the registered tools, oldest first."""
    with ledger.connect() as client:
        _print_tools(_collect_tools(client, universe, withdrawn, filters), as_json)


@tools.command()
@click.argument("text")
@click.option("--meaning", is_flag=True, help="Rank with an embedding model, not by words. Needs the embeddings extra.")
@click.option("--limit", type=click.IntRange(1), default=10, show_default=True)
@_filter_options
def search(text: str, meaning: bool, limit: int, universe: str, as_json: bool, **filters: str | None) -> None:
    """Find active tools by their description, the nearest first."""
    with ledger.connect() as client:
        finder: SearchBackend = (
            import_module("ledger.extension.embeddings").MeaningFinder() if meaning else FullTextSearch()
        )
        _print_tools(find_nearest(finder, text, _collect_tools(client, universe, False, filters), limit), as_json)


@tools.command()
@click.argument("tool")
@json_option
def show(tool: str, as_json: bool) -> None:
    """Show the gap, spec, code, report and approval behind TOOL.

    TOOL is a name, or the id of a tool or of any call of it.
    """
    with ledger.connect() as client:
        provenance = get_provenance(client, tool)
    if as_json:
        return print_json(provenance)
    call, usage = provenance["call"], provenance["usage"]
    approvals = [f"{each['agent']} at {each['time']} {each['rationale']}".strip() for each in provenance["approvals"]]
    print_fields(
        {
            "Call": call and f"{call['id']} by {call['agent']}: {call['ending']} {call['cause'] or ''}".strip(),
            "Input": call and _format_stored_value(call["input"]),
            "Output": call and _format_stored_value(call["output"]),
            "Tool": f"{provenance['name']}, version {provenance['version']} ({provenance['id']})",
            "Status": ": ".join(filter(None, [provenance["status"].replace("_", " "), provenance["cause"]])),
            "Author": provenance["agent"],
            "Held by": ", ".join(provenance["holders"]),
            "Gap": provenance["gap"],
            "Decision": provenance["decision"],
            "Risk": f"{provenance['risk']:g}",
            "Approved by": "; ".join(approvals) or "the gate, with no person needed",
            "Hosts": ", ".join(provenance["hosts"]),
            "Built on": ", ".join(provenance["built_on"]),
            "Use": f"calls {usage['calls']:,}, errors {usage['errors']:,}, anomalies {usage['anomalies']:,}",
            "Code hash": provenance["code_hash"],
        }
    )
    for heading in ("spec", "report", "code"):
        click.secho(f"\n{heading.capitalize()}", bold=True)
        for line in _format_lines(provenance[heading]):
            click.echo(f"  {escape_unprintable(line)}")
    return None


@tools.command()
@click.argument("tool")
@_signer_option
@_rationale_option
def rollback(tool: str, name: str, rationale: str) -> None:
    """Stop TOOL for good, and disable the tools that are built on it."""
    with ledger.connect() as client:
        registry, target = find_tool(client, tool)
        before = registry.load_tools()
        review.roll_back_tool(_get_principal(client, name), target, rationale)
        after = registry.load_tools()
    disabled = [each.name for reference, each in before.items() if each.status != after[reference].status == "disabled"]
    click.echo(
        escape_unprintable(f"Rolled back {target.name}." + (f" Disabled: {', '.join(disabled)}." if disabled else ""))
    )


@tools.command()
@click.argument("tool")
@_signer_option
@_rationale_option
def deprecate(tool: str, name: str, rationale: str) -> None:
    """Retire TOOL. The tools that are built on it go on."""
    with ledger.connect() as client:
        _, target = find_tool(client, tool)
        review.deprecate_tool(_get_principal(client, name), target, rationale)
    click.echo(escape_unprintable(f"Deprecated {target.name}."))


@tools.command()
@click.argument("decision")
@click.argument("changes")
@click.option("--as", "name", metavar="NAME", required=True, help="The approver whose key signs.")
def revise(decision: str, changes: str, name: str) -> None:
    """Send back a tool that waits in `ledger approvals`, to be written again with these CHANGES."""
    with ledger.connect() as client:
        request = client.request(decision)
        if review.parse_tool_review(request) is None:
            raise InvalidInput(f"{request.id} is not a request for a tool; answer it with `ledger approve` or `reject`")
        review.request_changes(client.approver(name), request, changes)
    click.echo("Sent back. The next version will wait for approval in its turn.")


@tools.command()
@click.option("--missing", type=click.IntRange(0), help="Estimate the hours to cover this many capabilities.")
@click.option("--gaps-an-hour", type=click.FloatRange(0, min_open=True), default=1.0, show_default=True)
@_universe_option
@json_option
def stats(missing: int | None, gaps_an_hour: float, universe: str, as_json: bool) -> None:
    """Show the first-pass rate σ, retries, escalations, rollbacks and growth of each universe."""
    with ledger.connect() as client:
        rows = [compute_statistics(each) for each in list_registries(client, universe)]
    for row in rows:
        if missing is not None:
            sigma = row["first_pass_rate"]
            row["hours_to_cover"] = estimate_hours_to_cover(missing, sigma, gaps_an_hour) if sigma else None
        if as_json:
            print_json(row)
        else:
            print_fields({name.replace("_", " ").capitalize(): _format_statistic(value) for name, value in row.items()})
            click.echo()


def _collect_tools(client: Book, universe: str, withdrawn: bool, filters: dict[str, str | None]) -> list[Tool]:
    return [
        tool for each in list_registries(client, universe) for tool in each.list_tools(withdrawn=withdrawn, **filters)
    ]


def _get_principal(client: Book, name: str) -> Agent | Approver:
    return client.agent(name) if coordinates.is_agent(name.upper()) else client.approver(name)


def _print_tools(matches: Iterable[Tool], as_json: bool) -> None:
    if as_json:
        for tool in matches:
            print_json(tool.row())
    else:
        rows = ((t.id, t.name, t.version, t.status.replace("_", " "), t.agent, t.description) for t in matches)
        print_table(["Id", "Name", "Version", "Status", "Author", "Description"], rows, empty="No tools.")


def _format_stored_value(stored: dict[str, Any]) -> str:
    return json.dumps(stored["value"], ensure_ascii=False) if stored["status"] == "verified" else str(stored["status"])


def _format_lines(part: object) -> list[str]:
    if isinstance(part, dict):
        return [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in part.items() if value != []]
    return str(part).rstrip("\n").split("\n")


def _format_statistic(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3g}" if isinstance(value, float) else value
