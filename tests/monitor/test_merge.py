from itertools import accumulate
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from ledger.analytics import merge
from ledger.analytics.merge import BUFFER_SECONDS, LiveTimelineEntry, TimelineMerger
from ledger.core.entries import Entry


def make_entries(zone, *lamports):
    return [LiveTimelineEntry(Entry(f"G1.U1.P1.Z{zone}", 0, lamport, 0, "agent", None), b"") for lamport in lamports]


def summarize_entries(released):
    return [(item.entry.lamport, int(item.entry.zone[10:]), item.late) for item in released]


def test_events_are_buffered_and_ties_sort_by_coordinate():
    merger = TimelineMerger()
    merger.add_entries(make_entries(10, 5, 7), 0)
    assert merger.release_due_entries(BUFFER_SECONDS / 2) == []
    merger.add_entries(make_entries(2, 4, 7, 9), BUFFER_SECONDS / 2)
    assert summarize_entries(merger.release_due_entries(BUFFER_SECONDS)) == [
        (4, 2, False),
        (5, 10, False),
        (7, 2, False),
        (7, 10, False),
    ]
    assert summarize_entries(merger.release_due_entries(2 * BUFFER_SECONDS)) == [(9, 2, False)]


def test_late_event_is_marked_and_duplicate_is_ignored():
    merger = TimelineMerger()
    merger.add_entries(make_entries(1, 5), 0)
    merger.release_due_entries(BUFFER_SECONDS)
    merger.add_entries(make_entries(2, 3) + make_entries(1, 5), BUFFER_SECONDS)
    assert summarize_entries(merger.release_due_entries(BUFFER_SECONDS)) == [(3, 2, True)]
    assert merger.release_due_entries(100) == []


def test_buffer_size_is_bounded(monkeypatch):
    monkeypatch.setattr(merge, "MAX_BUFFERED_ENTRIES", 2)
    merger = TimelineMerger()
    merger.add_entries(make_entries(1, 1, 2, 3, 4), 0)
    assert summarize_entries(merger.release_excess_entries()) == [(1, 1, False), (2, 1, False)]


@given(
    st.lists(st.tuples(st.integers(1, 3), st.lists(st.integers(1, 3), max_size=5), st.booleans())), st.integers(0, 9)
)
def test_each_event_is_released_once_and_is_late_only_after_its_successor(batches, capacity):
    merger, clocks, added_rows, released_rows = TimelineMerger(), {1: 0, 2: 0, 3: 0}, [], []
    with patch.object(merge, "MAX_BUFFERED_ENTRIES", capacity):
        for now, (zone, increments, should_release) in enumerate(batches):
            _, *lamports = accumulate(increments, initial=clocks[zone])
            clocks[zone] += sum(increments)
            added_rows += [(lamport, zone) for lamport in lamports]
            merger.add_entries(make_entries(zone, *lamports), now)
            released_rows += summarize_entries(
                merger.release_due_entries(now) if should_release else merger.release_excess_entries()
            )
            assert len(merger) == len(added_rows) - len(released_rows) <= capacity
        released_rows += summarize_entries(merger.release_due_entries(float("inf")))
    assert sorted(row[:2] for row in released_rows) == sorted(added_rows)
    assert all(
        row[2] == any(before[:2] > row[:2] for before in released_rows[:index])
        for index, row in enumerate(released_rows)
    )
