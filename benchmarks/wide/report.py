"""Formats the raw results as Markdown. The latest result for each probe and ledger is used."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]

_MIN_REPLAY_EVENT_COUNT = 100_000


def format_summary(results: Path, growth_row_count: int) -> str:
    latest_rows = {
        (*_get_probe_key(row), row["shape"], row["size"]): row
        for row in map(json.loads, results.read_text().splitlines())
    }
    rows = list(latest_rows.values())
    for row in rows:
        same_probe_rows = (
            other for other in rows if other["shape"] == row["shape"] and _get_probe_key(other) == _get_probe_key(row)
        )
        smallest = min(same_probe_rows, key=lambda other: other["size"])
        if smallest is not row and "seconds" in row and "seconds" in smallest:
            row["ratio"] = row["seconds"] / smallest["seconds"]
    timed_rows = [row for row in rows if "seconds" in row]
    calls, replays = [row for row in timed_rows if not row["replay"]], [row for row in timed_rows if row["replay"]]
    tables = (
        _format_table(
            ["Interface", "Events", "Probes", "Median", "Slowest", "Median ratio"], _summarize_interfaces(calls)
        ),
        _format_table(["Did not finish", "Ledgers", "Why"], _summarize_failures(rows)),
        _format_table(
            ["Grew most", "Worst shape", "Events", "Time", "Ratio to the smallest"],
            _summarize_growth(calls)[:growth_row_count],
        ),
        _format_table(["Replay", "Events", "µs an event", "Slowest shape", "Peak MB"], _summarize_replays(replays)),
    )
    return "\n\n".join(filter(None, tables))


def _summarize_interfaces(rows: list[Row]) -> Iterator[list[object]]:
    for (store, interface, size), group in sorted(_group_rows(rows, "store", "interface", "size").items()):
        durations, ratios = [row["seconds"] for row in group], [row["ratio"] for row in group if "ratio" in row]
        ratio = f"{statistics.median(ratios):.1f}×" if ratios else ""
        probe_count, median_and_max = (
            len({row["probe"] for row in group}),
            map(format_duration, (statistics.median(durations), max(durations))),
        )
        yield [interface + _format_store_suffix(store), f"{size:,}", probe_count, *median_and_max, ratio]


def _summarize_growth(rows: list[Row]) -> list[list[object]]:
    """Return one row per probe, for the ledger with its highest ratio to the smallest ledger."""
    groups = _group_rows((row for row in rows if "ratio" in row), "store", "interface", "probe").values()
    worst_rows = sorted((max(group, key=lambda row: row["ratio"]) for group in groups), key=lambda row: -row["ratio"])
    return [
        [
            _format_probe_name(row),
            row["shape"],
            f"{row['size']:,}",
            format_duration(row["seconds"]),
            f"{row['ratio']:.1f}×",
        ]
        for row in worst_rows
    ]


def _summarize_replays(rows: list[Row]) -> Iterator[list[object]]:
    """Skip small ledgers, where process start-up dominates, unless there are no large ones."""
    large_rows = [row for row in rows if row["size"] >= _MIN_REPLAY_EVENT_COUNT]
    for group in _group_rows(large_rows or rows, "store", "probe", "size").values():
        costs = sorted((row["seconds"] * 1e6 / row["events"], row["shape"]) for row in group)
        cost_range = " to ".join(dict.fromkeys(f"{cost:,.1f}" for cost, _ in (costs[0], costs[-1])))
        peak_megabytes = max(row.get("megabytes", 0) for row in group)
        yield [_format_probe_name(group[0]), f"{group[0]['size']:,}", cost_range, costs[-1][1], peak_megabytes or ""]


def _summarize_failures(rows: list[Row]) -> Iterator[list[object]]:
    for group in _group_rows((row for row in rows if "error" in row), "store", "interface", "probe").values():
        ledgers = ", ".join(f"{row['shape']} {row['size']:,}" for row in group)
        yield [_format_probe_name(group[0]), ledgers, " ".join(group[0]["error"].replace("|", "/").split())[:120]]


def format_duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _get_probe_key(row: Row) -> tuple[str, str, str]:
    return row["store"], row["interface"], row["probe"]


def _format_probe_name(row: Row) -> str:
    return f"{row['interface']} `{row['probe']}`{_format_store_suffix(row['store'])}"


def _format_store_suffix(store: str) -> str:
    return ", Kafka" if store == "kafka" else ""


def _group_rows(rows: Iterable[Row], *fields: str) -> dict[tuple[Any, ...], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in fields)].append(row)
    return groups


def _format_table(heading: list[str], rows: Iterable[list[object]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) if lines[2:] else ""
