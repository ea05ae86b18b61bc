"""Reads a ledger as lists of records, which tests modify and write to a new store."""

from contextlib import closing

import fastavro

from ledger.core.format.events import Checkpoint
from ledger.core.format.records import Writer, encode_event, open_record
from ledger.gatekeeper.pending_events import InFlightEvents, PendingEventBuilder
from ledger.storage import clock
from ledger.storage.home import Home
from ledger.storage.index import Index
from tests.support.harness import ZONE, Harness

AUDIT_ZONE, DIRECTORY_ZONE, SECOND_ZONE = "G1.U1.P0.Z0", "G1.U0.P0.Z0", "G1.U1.P1.Z2"


def run_refund_workflow(harness):
    """Record evidence, approve and execute a held decision, and record more evidence."""
    check = harness.first_agent.record("Order 17 was paid twice", input={"order": 17})
    refund = harness.first_agent.propose(
        "refund", rationale="Paid twice", task="refund/17", risk=0.9, depends_on=[check]
    )
    harness.reviewer.approve(refund.id, "Checked the statement")
    with refund.execute(timeout=30):
        pass
    harness.second_agent.record("The refund arrived")
    return check


def create_populated_home(path, populate=lambda harness: None):
    with Harness(path) as harness:
        run_refund_workflow(harness)
        populate(harness)
    return harness.client.home


def read_logs(home):
    with closing(home.open_log()) as log:
        return {zone: [record for _, record in log.read(zone)] for zone in log.list_zones()}


def create_home_from_logs(logs, founder, path, bootstrap=None):
    """Create a home without high-water marks, whose store has exactly the records in `logs`."""
    home = Home(path, founder, bootstrap and {"bootstrap.servers": bootstrap}, passphrases=False)
    home.create_directory()
    with closing(home.open_log(new=True)) as log:
        for zone, records in logs.items():
            log.create_zone(zone)
            log.append(zone, records)
    home.save_config()
    return home


def append_records(home, zone, *records):
    with closing(home.open_log()) as log:
        log.append(zone, records)


def sign_record(home, zone, signer, *events):
    key = home.keyring.load_key(signer) if isinstance(signer, str) else signer
    writer = Writer(home.ledger_id, zone, key, clock.generate_id())
    return writer.sign_batch([encode_event(event) for event in events], clock.now()).record


def add_checkpoint_record(home, zone, records):
    """Return `records`, followed by the verdicts and the checkpoint that a gatekeeper would sign for them."""
    with closing(Index(home.ledger_id, None)) as index, index.open_transaction():
        state = index.get_zone(zone)
        for offset, record in enumerate(records):
            state.fold_record(offset, record)
        pending_events = PendingEventBuilder(
            home.keyring.load_key("gatekeeper"), lambda _: None
        ).build_checkpoint_events(state, InFlightEvents())
    return [*records, sign_record(home, zone, "gatekeeper", *(encoded.event for encoded in pending_events))]


def find_first_event(records, kind):
    """Return the record index, the position and the value of the first event of type `kind`."""
    position = 0
    for record_index, record in enumerate(records):
        for event in open_record(record).events:
            if isinstance(event, kind):
                return record_index, position, event
            position += 1
    raise AssertionError(f"no {kind.__name__}")


def count_events(records):
    return sum(open_record(record).header.events for record in records)


def find_last_checkpoint(home, zone=ZONE):
    return find_first_event(read_logs(home)[zone][::-1], Checkpoint)[2]


def flip_bits(record, index, bits=1):
    return record[:index] + bytes([record[index] ^ bits]) + record[index + 1 :]


def get_problem_locations(report):
    return [(problem.kind, problem.zone, problem.position) for problem in report.problems]


def rewrite_export(source, target, change=lambda rows: rows, **options):
    """Copy an export with plain fastavro, and apply `change` to its rows."""
    with source.open("rb") as file:
        reader = fastavro.reader(file)
        schema, rows = reader.writer_schema, list(reader)
    with target.open("wb") as file:
        fastavro.writer(file, schema, change(rows), **options)
    return target
