"""The end-to-end demo: agent processes conflict, and the report is read back from the ledger."""

from ledger.demo.report_sections import DemoSection
from ledger.demo.runner import TAMPERED_FILE_NAME, DemoRunner
from ledger.demo.setup import REVIEWER, DemoFailed

__all__ = ["REVIEWER", "TAMPERED_FILE_NAME", "DemoFailed", "DemoRunner", "DemoSection"]
