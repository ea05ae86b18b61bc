"""`ledger tools validate`: try code against its spec in the sandbox. It needs no ledger."""

import json
import sys
from pathlib import Path

import click

from ledger.cli.files import EXISTING_FILE
from ledger.cli.output import json_option, print_fields, print_json
from ledger.errors import InvalidInput
from ledger.extension import validation
from ledger.extension.spec import ToolSpec
from ledger.text import escape_unprintable


def read_spec(path: Path) -> ToolSpec:
    try:
        return ToolSpec.parse(json.loads(path.read_bytes()))
    except InvalidInput as error:
        raise InvalidInput(f"{path} is not a tool spec: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is not JSON: {error}") from None


def read_code(path: Path) -> str:
    """Preserve line endings and any byte order mark, so that the code hash equals the file's hash."""
    try:
        return path.read_bytes().decode()
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{path} is not UTF-8 text (byte {error.start})") from None


@click.command()
@click.argument("spec", type=EXISTING_FILE)
@click.argument("code", type=EXISTING_FILE)
@click.option("--allow-host", "hosts", multiple=True, metavar="HOST[:PORT]", help="A host that SPEC may ask for.")
@click.option("--seed", default=0, show_default=True, help="For the inputs of property tests.")
@click.option("--cases", type=click.IntRange(1, 10_000), default=50, show_default=True, help="Inputs to generate.")
@click.option("--waive", multiple=True, metavar="RULE", help="Accept what this rule of the scan finds, such as B307.")
@json_option
def validate(
    spec: Path, code: Path, hosts: tuple[str, ...], seed: int, cases: int, waive: tuple[str, ...], as_json: bool
) -> None:
    """Check the Python file CODE against the JSON file SPEC, in the sandbox.

    SPEC has the function's `name`, a `description`, `input_schema`, `output_schema` and `examples`, each with an
    `input` and an `output`. Exits 0 if the tool passes, and 1 if it is refused.
    """
    report = validation.validate(
        read_spec(spec), read_code(code), allowed_hosts=hosts, seed=seed, cases=cases, waive=waive
    )
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        _print_report(report)
    sys.exit(0 if report.passed else 1)


def _print_report(report: validation.Report) -> None:
    usage = report.usage
    fields: dict[str, object] = {report.tool: "passed" if report.passed else "refused", "Code hash": report.code_hash}
    for check in report.checks:
        if check.run or check.failed:
            fields[check.name.capitalize()] = f"{check.run} run, {check.failed} failed"
    if usage.calls:
        fields["Latency"] = f"median {usage.median_ms:.1f} ms, slowest {usage.slowest_ms:.1f} ms"
    if usage.peak_memory_mb:
        fields["Used"] = f"{usage.cpu_seconds:.2f} s of CPU, {usage.peak_memory_mb:.0f} MB"
    print_fields(fields)
    for finding in report.findings:
        click.echo(escape_unprintable(f"{finding.severity}: {finding.check}: {finding.message}"))
