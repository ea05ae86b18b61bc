"""Replays a simulator's records on the SQLite index, and compares the results and the state with the live run."""

from ledger.core.fold_result import AcceptedBatch
from ledger.storage.index import Index
from tests.core.simulator import LEDGER, ZONE


def summarize_result(step):
    if not isinstance(step, AcceptedBatch):
        return step
    return step.span, step.nodes, [each.data for each in step.verdicts], step.signals, step.problems, step.repeats


def assert_replay_equals_live(sim):
    """Drops the cache after every record, to detect a row that was changed without `put`."""
    index = Index(LEDGER, None)
    with index.open_transaction():
        zone = index.get_zone(ZONE)
        for offset, (record, live) in enumerate(zip(sim.log, sim.steps, strict=True)):
            assert summarize_result(zone.fold_record(offset, record)) == summarize_result(live), f"record {offset}"
            zone.storage.clear_cache()
            zone.head = zone.heads.get("")
        for name, table in sim.zone.storage.tables.items():
            stored = zone.storage.get_table(name, None, None)
            assert list(stored.items()) == list(table.items()), name
    index.close()
