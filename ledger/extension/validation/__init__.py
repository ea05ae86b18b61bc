"""Decides whether code does what its spec says. Every check runs outside the tool's process."""

from ledger.extension.validation.contract import Contract
from ledger.extension.validation.report import Finding, Report
from ledger.extension.validation.stages import validate

__all__ = ["Contract", "Finding", "Report", "validate"]
