"""OpenTelemetry spans as evidence, from files and live. See docs/traces.md."""

from ledger.adapters.traces.files import read_spans
from ledger.adapters.traces.importing import import_spans, importer
from ledger.adapters.traces.span import Span

__all__ = ["Span", "import_spans", "importer", "read_spans"]
