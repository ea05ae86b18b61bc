"""An audit that must pass, and one that must fail."""

from pathlib import Path

import fastavro

from ledger.audit.archive import export, verify_file
from ledger.audit.verify import verify_ledger
from ledger.demo.report_sections import DemoSection, require_first, strip_planet_prefix
from ledger.demo.setup import DemoFailed
from ledger.storage.home import Home


def audit_ledger(home: Home) -> DemoSection:
    report = verify_ledger(home)
    if not report.ok:
        raise DemoFailed(f"the ledger does not verify: {report.problems[0]}")
    checked = f"{report.events} signed events in {len(report.zones)} logs; {report.verdicts} verdicts derived again"
    return DemoSection("The audit passes", [("checked", checked), ("problems", str(len(report.problems)))])


def audit_tampered_copy(home: Home, copy_path: Path, original_text: str) -> DemoSection:
    """Export the ledger to `copy_path`, change the first digit of `original_text` there, and audit the copy."""
    export(home, copy_path)
    if not verify_file(copy_path, home.founder).ok:
        raise DemoFailed("the export does not verify, even before it is changed")
    forged = original_text.replace(require_first(filter(str.isdigit, original_text), "an amount"), "1", 1)
    with copy_path.open("rb") as file:
        reader = fastavro.reader(file)
        rows: list[dict[str, bytes]] = list(reader)  # type: ignore[arg-type]
    row = require_first((each for each in rows if original_text.encode() in each["record"]), "the record to change")
    row["record"] = row["record"].replace(original_text.encode(), forged.encode())
    with copy_path.open("wb") as file:
        fastavro.writer(file, reader.writer_schema, rows)

    problems = verify_file(copy_path, home.founder).problems
    problem = require_first((each for each in problems if each.position is not None), "where the copy was changed")
    return DemoSection(
        "The audit of a tampered copy fails",
        [("edit", f'"{original_text}" to "{forged}"'), ("found", strip_planet_prefix(str(problem)))],
    )
