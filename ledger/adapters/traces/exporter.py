"""Records live spans from the OpenTelemetry SDK, in the same form as spans imported from a file."""

import logging
from collections.abc import Iterator, Sequence

from ledger.adapters.traces.formats import parse_spans
from ledger.adapters.traces.importing import buffer_span, import_spans
from ledger.adapters.traces.span import Span
from ledger.client.blocking import Agent
from ledger.errors import LedgerError
from ledger.extras import require_extra

with require_extra("traces"):
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
    from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

_RECORDING_ERRORS = (LedgerError, OSError, ValueError)

logger = logging.getLogger("ledger")


class LedgerSpanProcessor(SpanProcessor):
    """An OpenTelemetry span processor that records each sampled span as evidence.

    Spans go to the agent's buffer, which blocks when it is full instead of dropping them. They are durable once
    `force_flush` returns True. A span that cannot be recorded is logged to the `ledger` logger, and raises nothing.
    Shut the tracer provider down before closing the client.

    Args:
        agent: The agent that signs the evidence, from `client.agent(...)` or `importer`.
        source: The value of each event's `imported_from`. It is stored permanently.
    """

    def __init__(self, agent: Agent, *, source: str = "opentelemetry") -> None:
        self._agent = agent
        self._source = source

    def on_end(self, span: ReadableSpan) -> None:
        if not (span.context and span.context.trace_flags.sampled):
            return
        try:
            buffer_span(self._agent, next(_convert_spans([span])), self._source)
        except _RECORDING_ERRORS as error:
            logger.error("a span was not recorded: %s", error)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        try:
            self._agent.flush()
        except _RECORDING_ERRORS as error:
            logger.error("spans were not confirmed as recorded: %s", error)
            return False
        return True

    def shutdown(self) -> None:
        self.force_flush()


class LedgerSpanExporter(SpanExporter):
    """An OpenTelemetry span exporter that records spans as evidence, for use with any span processor.

    `export` skips spans that the zone already has, and returns once the others are durable. Shut the tracer provider
    down before closing the client.

    Args:
        agent: The agent that signs the evidence, from `client.agent(...)` or `importer`.
        source: The value of each event's `imported_from`. It is stored permanently.
    """

    def __init__(self, agent: Agent, *, source: str = "opentelemetry") -> None:
        self._agent = agent
        self._source = source

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            import_spans(self._agent, _convert_spans(spans), self._source)
        except _RECORDING_ERRORS as error:
            if isinstance(error, ValueError) and len(spans) > 1:  # retry singly, to keep the valid spans
                results = {self.export([span]) for span in spans}
                return SpanExportResult.FAILURE if SpanExportResult.FAILURE in results else SpanExportResult.SUCCESS
            logger.error("%d spans were not confirmed as recorded: %s", len(spans), error)
            return SpanExportResult.FAILURE
        return SpanExportResult.SUCCESS

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True  # `export` returns only once its spans are durable


def _convert_spans(spans: Sequence[ReadableSpan]) -> Iterator[Span]:
    return parse_spans(MessageToDict(encode_spans(spans)))
