"""Records each span once in a zone, as evidence that is marked as imported."""

from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from filelock import FileLock

from ledger.adapters.auto_registration import get_or_enrol_agent
from ledger.adapters.traces.span import Span
from ledger.client import arguments
from ledger.client.blocking import Agent
from ledger.client.client import Book
from ledger.client.principal_client import build_model
from ledger.client.wait_strategy import run_sync
from ledger.core.coordinates import parse_zone
from ledger.core.format.events import Context, Evidence, Reference
from ledger.core.format.records import EncodedEvent, encode_event
from ledger.errors import InvalidInput
from ledger.gatekeeper.channel import make_unknown_zone_error
from ledger.storage.payloads import Payload

BATCH_SIZE = 2000
MAX_SPAN_NAME_LENGTH = 200

# GenAI conventions first, then those of Pydantic AI and Google ADK, then OpenInference.
_ARGUMENT_ATTRIBUTES = (
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.args",
    "gen_ai.input.messages",
    "tool_arguments",
    "gcp.vertex.agent.tool_call_args",
    "input.value",
)
_RESULT_ATTRIBUTES = (
    "gen_ai.tool.call.result",
    "gen_ai.output.messages",
    "tool_response",
    "gcp.vertex.agent.tool_response",
    "output.value",
)


class _EncodedSpan(NamedTuple):
    encoded: EncodedEvent
    payload: Payload | None


def importer(client: Book, zone: str) -> Agent:
    """Return the agent `A0` of `zone`, which signs imported spans. The first call adds it, using the root key.

    Args:
        client: The connection, from `ledger.connect()`.
        zone: The zone's coordinate, such as `G1.U1.P1.Z1`.

    Returns:
        The agent to pass to `import_spans` or `LedgerSpanProcessor`.

    Raises:
        InvalidInput: `zone` is not a zone's coordinate, or the root key's passphrase is missing or wrong.
        NotFound: The ledger has no such zone, or the home lacks a key that is needed.
    """
    if (zone := parse_zone(zone)) not in client.zones(zone):
        raise make_unknown_zone_error(zone)
    return get_or_enrol_agent(client, f"{zone}.A0", "trace importer", by="root")


def import_spans(
    agent: Agent, spans: Iterable[Span], source: str, progress: Callable[[int], None] = lambda _: None
) -> int:
    """Record the spans that the agent's zone does not have yet, parents before their children.

    Args:
        agent: The agent that signs the evidence.
        spans: The spans, such as those from `read_spans`.
        source: The value of each event's `imported_from`. It is stored permanently.
        progress: Called after each batch, with the number of spans in it.

    Returns:
        The number of spans added. They are durable.

    Raises:
        InvalidInput: A span cannot be encoded. No span is recorded.
    """
    inner = agent.inner
    spans_by_id: dict[bytes, Span] = {}
    for span in spans:
        spans_by_id.setdefault(derive_event_id(span.trace_id, span.span_id), span)
    encoded_spans = [
        _encode_span(id, spans_by_id[id], parent, inner.zone, source) for id, parent in _sort_parents_first(spans_by_id)
    ]

    added_count = 0
    for start in range(0, len(encoded_spans), BATCH_SIZE):
        batch = encoded_spans[start : start + BATCH_SIZE]
        with FileLock(inner.connection.home.path / f"importing.{inner.zone}.lock"):  # makes check and write atomic
            with inner.connection.replica.open_view(inner.zone) as zone:
                new_spans = [each for each in batch if zone.storage.find_position(each.encoded.event.id) is None]
            for encoded, payload in new_spans:
                run_sync(inner.send_event(inner.zone, encoded, payload, wait=False))
            agent.flush()
        added_count += len(new_spans)
        progress(len(batch))
    return added_count


def buffer_span(agent: Agent, span: Span, source: str) -> None:
    """Buffer a `span` that has just ended, with no duplicate check. It is durable once `agent` has flushed."""
    inner, parent = agent.inner, span.parent_id and derive_event_id(span.trace_id, span.parent_id)
    encoded, payload = _encode_span(derive_event_id(span.trace_id, span.span_id), span, parent, inner.zone, source)
    run_sync(inner.send_event(inner.zone, encoded, payload, wait=False))


def derive_event_id(trace_id: bytes, span_id: bytes) -> bytes:
    """Return a UUIDv8 from the ids alone, so that a child can derive its parent's. A trace's ids share a prefix."""
    bits = bytearray(sha256(trace_id).digest()[:4] + sha256(trace_id + span_id).digest()[:12])
    bits[6] = 0x80 | bits[6] & 0x0F
    bits[8] = 0x80 | bits[8] & 0x3F
    return bytes(bits)


def _sort_parents_first(spans: dict[bytes, Span]) -> Iterator[tuple[bytes, bytes | None]]:
    """Yield each id with its parent's, parents first and otherwise by start time. A cycle's last link is dropped."""
    visited: set[bytes] = set()
    for start_id in sorted(spans, key=lambda id: spans[id].start):
        ancestors: dict[bytes, bytes | None] = {}
        id: bytes | None = start_id
        while id in spans and id not in visited:
            span = spans[id]
            parent = span.parent_id and derive_event_id(span.trace_id, span.parent_id)
            visited.add(id)
            ancestors[id] = None if parent == id or parent in ancestors else parent
            id = parent
        yield from reversed(ancestors.items())


def _encode_span(id: bytes, span: Span, parent: bytes | None, zone: str, source: str) -> _EncodedSpan:
    attributes = dict(span.attributes)
    ids = {"trace_id": span.trace_id.hex(), "span_id": span.span_id.hex()}
    if span.parent_id:
        ids["parent_span_id"] = span.parent_id.hex()
    output = {"result": _pop_first_value(attributes, _RESULT_ATTRIBUTES), "status": span.status, "events": span.events}
    if span.end is not None:
        output["seconds"] = (span.end - span.start) / 1e9
    input = {
        "arguments": _pop_first_value(attributes, _ARGUMENT_ATTRIBUTES),
        "attributes": attributes,
        "resource": span.resource,
    }
    input |= {name: value for name in ("links", "scope", "kind") if (value := getattr(span, name))}
    try:
        salted_input, input_hash = arguments.salt_argument(input, "input")
        salted_output, output_hash = arguments.salt_argument(output, "output")
        context = build_model(
            Context,
            decision=None,
            dependencies=[Reference(id=parent, zone=zone)] if parent else [],
            reads={},
            writes={},
            task=None,
            metadata=arguments.encode_metadata(ids),
            imported_from=source,
        )
        evidence = build_model(
            Evidence,
            id=id,
            time=span.start // 1000,
            rationale=f"Imported span: {span.name[:MAX_SPAN_NAME_LENGTH]}",
            type="assertion",
            confidence=None,
            input_hash=input_hash,
            output_hash=output_hash,
            context=context,
        )
        return _EncodedSpan(
            encode_event(evidence), arguments.make_payload(id, f"trace/{ids['trace_id']}", salted_input, salted_output)
        )
    except InvalidInput as error:
        raise InvalidInput(f"span {ids['span_id']} of trace {ids['trace_id']}: {error}") from None


def _pop_first_value(attributes: dict[str, Any], names: Iterable[str]) -> Any:
    return next((attributes.pop(name) for name in names if name in attributes), None)
