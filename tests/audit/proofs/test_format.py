"""An independent verifier, written from docs/format.md. It reads `log.db` and uses none of the product's code."""

import json
import sqlite3
from base64 import b64encode
from contextlib import closing
from hashlib import sha256
from io import BytesIO

import fastavro
import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from fastavro.schema import fingerprint, to_parsing_canonical_form

from tests.support.harness import ZONE
from tests.support.paths import PROJECT_DIRECTORY

SCHEMAS = PROJECT_DIRECTORY / "schemas"
PAYLOADS = json.loads((SCHEMAS / "payloads.v1.avsc").read_bytes())


def load_record_format(path):
    schema, named_schemas = json.loads(path.read_bytes()), {}
    marker = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))
    header, _, events = (fastavro.parse_schema(field["type"], named_schemas) for field in schema["fields"])
    return marker, (header, events, named_schemas)


FORMATS = dict(map(load_record_format, SCHEMAS.glob("record.v*.avsc")))


def hash_parts(*parts):
    return sha256(b"".join(parts)).digest()


def compute_tree_root(leaves):
    if len(leaves) == 1:
        return leaves[0]
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return hash_parts(b"\1", compute_tree_root(leaves[:split]), compute_tree_root(leaves[split:]))


def check_signature(key, signature, message):
    Ed25519PublicKey.from_public_bytes(key).verify(signature, message)


def open_record(record):
    stream = BytesIO(record)
    header_schema, events_schema, named_schemas = FORMATS[stream.read(10)]
    header = fastavro.schemaless_reader(stream, header_schema)
    signed = record[: stream.tell()]
    check_signature(header["key"], signature := stream.read(64), b"evidence-ledger record v1\n" + signed)
    assert fastavro.schemaless_reader(stream, "long") == header["events"]
    events = []
    for _ in range(header["events"]):
        start = stream.tell()
        kind = events_schema["items"][fastavro.schemaless_reader(stream, "long")]
        event = fastavro.schemaless_reader(stream, kind | {"__fastavro_parsed": True, "__named_schemas": named_schemas})
        events.append((kind["name"].rpartition(".")[2], event, hash_parts(b"\0", record[start : stream.tell()])))
    assert stream.read() == b"\0"
    assert compute_tree_root([event_hash for _, _, event_hash in events]) == header["events_root"]
    return header, hash_parts(signed, signature), events


def replay_log(founder, zone, records):
    """Verify `records`, and yield each event's kind, fields, batch digest and Lamport time."""
    ledger_id = hash_parts(b"evidence-ledger id v1\n", founder)[:16]
    roles, chains, leaves, now, lamport = {founder: "root"}, {}, [], 0, 0
    for record in records:
        header, batch_digest, events = open_record(record)
        role, writer, claimed_time = roles[header["key"]], header["key"] + header["writer"], header["time"]
        assert (header["ledger"], header["zone"]) == (ledger_id, zone)
        assert (header["sequence"], header["previous"]) == chains.get(writer, (0, bytes(32)))
        chains[writer] = header["sequence"] + 1, batch_digest
        if role == "gatekeeper" or not leaves:
            now = max(now, claimed_time)
        lamport = max(lamport, (claimed_time if now <= claimed_time <= now + 60_000_000 else now) - 1)

        for kind, event, event_hash in events:
            if kind == "Grant":
                assert role == "root"
                roles[event["key"]] = event["role"]
            if kind in ("Verdict", "Checkpoint"):
                assert role == "gatekeeper"
                assert event["root"] == compute_tree_root(leaves[: event["size"]])
            if kind == "Verdict":
                assert event["request_hash"] in leaves[: event["size"]]
            if kind == "Checkpoint":
                origin = f"evidence-ledger/{ledger_id.hex()}/{zone}/{event['epoch']}"
                text = f"{origin}\n{event['size']}\n{b64encode(event['root']).decode()}\n"
                check_signature(header["key"], event["signature"], text.encode())
            leaves.append(hash_parts(b"\0", batch_digest, event_hash))
            lamport += 1
            yield kind, event, batch_digest, lamport


def test_verifier_written_from_format_page_accepts_ledger(embedded):
    refund = embedded.first_agent.propose("refund", input={"b": 1.0, "a": b"\0\1"}, rationale="Paid twice", risk=0.9)
    embedded.reviewer.approve(embedded.client.approvals()[0])
    with refund.execute(timeout=5):
        pass
    embedded.client.connection.process_state.channel.run_maintenance(ZONE, checkpoint=True)
    founder = bytes.fromhex(json.loads((embedded.home / "ledger.json").read_bytes())["root"].removeprefix("ed25519:"))
    with closing(sqlite3.connect(embedded.home / "log.db")) as sql:
        records = [each for (each,) in sql.execute("SELECT record FROM records WHERE zone = ? ORDER BY number", [ZONE])]
        bundles = dict(sql.execute("SELECT key, bundle FROM payloads WHERE zone = ? AND kept", [ZONE]))

    rows = list(replay_log(founder, ZONE, records))
    assert {"Opening", "Grant", "Proposal", "Approval", "Outcome", "Verdict", "Checkpoint"} <= {row[0] for row in rows}
    with embedded.client.current().open_view(ZONE) as zone:
        spans = [span for span, _ in zone.storage.get_spans_from(0, limit=1000)]
    assert [row[3] for row in rows] == [time for span in spans for time in range(span.lamport, span.last_lamport + 1)]

    _, proposal, batch_digest, _ = next(row for row in rows if row[0] == "Proposal")
    bundle = BytesIO(bundles[proposal["id"] + batch_digest[:16]][10:])
    (payload,) = fastavro.schemaless_reader(bundle, PAYLOADS)["payloads"]
    assert hash_parts(payload["input"]) == proposal["input_hash"]
    assert payload["input"][16:] == b'{"a":{"$ledger:bytes":"AAE="},"b":1}'

    with pytest.raises(AssertionError):
        list(replay_log(founder, ZONE, records[:3] + records[4:]))
    with pytest.raises(InvalidSignature):
        list(replay_log(founder, ZONE, [records[0].replace(b"Z1", b"Z2", 1)]))
