"""Projections: data that an index derives from the fold's results, and that the rules never read.

A projection writes through the zone's storage, so its rows commit in the same transaction as the zone's cursor. The
cursor lists the name and version of each projection that has processed every record up to it. If an index opens a zone
whose cursor omits one of its projections, it deletes the zone's rows, and the next catch-up folds the zone again. A
projection cannot be rebuilt alone, because it reads the zone's state as it was after each record.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, override

from ledger.core.fold_result import AcceptedBatch, FoldResult
from ledger.core.state import ZoneState
from ledger.storage.tables import SqlStorage


class Projection(ABC):
    """An instance serves one zone, until the index drops that zone from its cache.

    Attributes:
        name: Unique among projections.
        version: Increment it when the rows that are derived from a log change.
        schema: SQL that creates any tables of its own, each with a `zone` column and a primary key. Changing a
            table's columns needs a new `index_file.FORMAT`.
    """

    name: ClassVar[str]
    version: ClassVar[int]
    schema: ClassVar[str] = ""

    def __init__(self, zone: ZoneState, storage: SqlStorage) -> None:
        self.zone = zone
        self.storage = storage

    @abstractmethod
    def process_step(self, step: FoldResult) -> None:
        """Store what follows from `step`. It is called once per record, in order, directly after the fold."""


class MerkleNodes(Projection):
    """The tree's nodes of STORED_HEIGHT and above, from which proofs are built without a replay."""

    name = "merkle"
    version = 1
    schema = """
    CREATE TABLE IF NOT EXISTS nodes (zone, height, number, hash, PRIMARY KEY (zone, height, number)) WITHOUT ROWID;
    """

    @override
    def process_step(self, step: FoldResult) -> None:
        if isinstance(step, AcceptedBatch) and step.nodes:
            self.storage.add_rows("nodes", step.nodes)


class EventFlags(Projection):
    """The positions of repeated events, which timelines omit, and of integrity violations."""

    name = "flags"
    version = 1
    schema = """
    CREATE TABLE IF NOT EXISTS flags (zone, flag, position, PRIMARY KEY (zone, flag, position)) WITHOUT ROWID;
    """

    @override
    def process_step(self, step: FoldResult) -> None:
        if isinstance(step, AcceptedBatch) and (step.repeats or step.problems):
            self.storage.add_rows("flags", (("repeat", position) for position in step.repeats))
            self.storage.add_rows("flags", ((problem.kind, problem.position) for problem in step.problems))
