import json
from contextlib import suppress
from io import BytesIO
from random import Random

import fastavro
import pytest

from ledger.core.format import avro
from ledger.core.format.events import SIGNERS, Verdict
from ledger.core.format.events.gatekeeper_events import ALL_PASSED
from ledger.core.format.records import (
    MAX_BATCH_EVENTS,
    EncodedEvent,
    count_fitting_events,
    encode_event,
    open_record,
    read_event,
)
from ledger.core.format.versions import FORMATS
from ledger.core.rules import RULES_VERSION
from ledger.errors import BadEvidence, InvalidInput
from tests.core.arbitrary import EventGenerator
from tests.core.simulator import A, Simulator
from tests.derive_schema import derive_record_schema
from tests.support.paths import PROJECT_DIRECTORY

NEWEST = FORMATS[RULES_VERSION]
SCHEMA = json.loads((PROJECT_DIRECTORY / "schemas" / f"record.v{RULES_VERSION}.avsc").read_bytes())
for_each_kind = pytest.mark.parametrize("kind", SIGNERS, ids=lambda kind: kind.__name__)


def test_schema_file_matches_models_and_their_order():
    assert derive_record_schema() == SCHEMA
    assert [each["name"] for each in SCHEMA["fields"][-1]["type"]["items"]] == [kind.wire_name for kind in SIGNERS]
    assert len(SIGNERS) <= 64  # a union index is one byte


@for_each_kind
def test_event_round_trips_and_is_readable_by_standard_avro_reader(kind):
    sim = Simulator()
    generator = EventGenerator(Random(0), sim)
    events = [generator.generate_value(kind) for _ in range(20)]
    signed = sim.sign_batch(A, *(encode_event(each, RULES_VERSION) for each in events))
    opened = open_record(signed.record)
    assert (opened, opened.events) == (signed, events)
    decoded = fastavro.schemaless_reader(BytesIO(signed.record[len(NEWEST.marker) :]), SCHEMA)
    assert (decoded["header"], decoded["events"]) == (signed.header._asdict(), [each.model_dump() for each in events])


def test_verdict_fast_path_matches_standard_avro_encoding():
    verdict = EventGenerator(Random(0), Simulator()).generate_value(Verdict)
    for checks in (ALL_PASSED, ALL_PASSED[:3], ALL_PASSED * 2):
        event, data, _ = encode_event(verdict.model_copy(update={"checks": checks}), RULES_VERSION)
        assert data[1:] == avro.encode_datum(NEWEST.get_record_schema("Verdict"), event.model_dump())
        assert read_event(BytesIO(data), RULES_VERSION) == event


def test_every_modified_removed_or_inserted_byte_is_detected():
    sim = Simulator()
    record = sim.sign_batch(A, sim.make_evidence(), sim.make_evidence(task="t")).record
    for index in range(len(record)):
        before, after = record[:index], record[index + 1 :]
        for damaged in (before + bytes([record[index] ^ 1]) + after, before, before + b"\0" + record[index:]):
            with pytest.raises(BadEvidence):
                open_record(damaged)


@for_each_kind
def test_signed_malformed_event_raises_only_bad_evidence(kind):
    sim, random = Simulator(), Random(0)
    event, data, version = encode_event(EventGenerator(random, sim).generate_value(kind))
    refused_count = attempt_count = 60
    for _ in range(attempt_count):
        index = random.randrange(len(data))
        garbage = random.choice([b"\xff" * 9 + b"\x01", b"\xfe" * 9 + b"\x01", b"\xff" * 30, random.randbytes(1)])
        damaged = data[:index] + garbage + random.choice([b"", data[index + 1 :]])
        record = sim.make_writer(A).sign_batch([EncodedEvent(event, damaged, version)], 0).record
        with suppress(BadEvidence):
            open_record(record)
            refused_count -= 1
    assert refused_count > attempt_count / 4


def test_writer_refuses_batch_over_limits():
    sim = Simulator()
    small, large = encode_event(sim.make_evidence()), encode_event(sim.make_evidence("😀" * 65_536))
    for events in ([small] * (MAX_BATCH_EVENTS + 1), [large] * 4):
        with pytest.raises(InvalidInput):
            sim.make_writer(A).sign_batch(events, 0)
        assert len(open_record(sim.make_writer(A).sign_batch(events[:-1], 0).record).ids) == count_fitting_events(
            events
        )
