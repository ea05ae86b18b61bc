"""The results of an audit."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ledger.core.crypto.keys import format_key


@dataclass(frozen=True, slots=True)
class Problem:
    """A verification failure. `position` is the index of an event in `zone`, counted from 0."""

    kind: str
    zone: str | None
    position: int | None
    detail: str

    def __str__(self) -> str:
        location = self.zone if self.position is None else f"{self.zone}, position {self.position}"
        return f"{location}: {self.detail}" if self.zone else self.detail


@dataclass(frozen=True, slots=True)
class DiscardedRecord:
    """A record that the fold discarded. `position` is the number of events before it."""

    position: int
    reason: str
    principal: str | None
    detail: str


@dataclass(frozen=True, slots=True)
class RecordedLoss:
    position: int
    epoch: int
    lost_size: int
    rationale: str


@dataclass(frozen=True, slots=True)
class ZoneReport:
    zone: str
    epoch: int
    size: int
    root: bytes
    verdicts: int  # the number of verdicts that the replay derived
    unsealed: int  # events that no checkpoint covers yet
    discarded: int
    unnoted: int  # discarded records that no gatekeeper has noted
    discards: list[DiscardedRecord]  # the newest MAX_REPORTED_DISCARDS
    losses: list[RecordedLoss]


@dataclass(slots=True)
class Report:
    """The result of verifying a ledger, an export or a proof. `ok` is true if `problems` is empty."""

    root: bytes  # the trusted root public key
    zones: dict[str, ZoneReport] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # informational; they do not affect `ok`
    older: bool = False  # the export ends before a tree head that this machine has stored

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def events(self) -> int:
        return sum(zone.size for zone in self.zones.values())

    @property
    def verdicts(self) -> int:
        return sum(zone.verdicts for zone in self.zones.values())

    @property
    def unsealed(self) -> int:
        return sum(zone.unsealed for zone in self.zones.values())

    @property
    def discarded(self) -> int:
        return sum(zone.discarded for zone in self.zones.values())

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "events": self.events,
            "problems": [asdict(problem) for problem in self.problems],
            "notices": self.notices,
            "root": format_key(self.root),
            "verdicts": self.verdicts,
            "unsealed": self.unsealed,
            "discarded": self.discarded,
            "older": self.older,
            "zones": [asdict(zone) | {"root": zone.root.hex()} for zone in self.zones.values()],
        }
