"""The built-in checks of a deep audit. A check takes an `Output`, and returns a `Doubt` or None.

`empty` counts against the agent, so it is reserved for what correct use of the SDK cannot produce. A less certain
finding is `flagged`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ledger.core.format import values
from ledger.core.format.events import Evidence, Proposal, Reference

MAX_REPEATS = 4  # distinct jobs that may share a rationale without any input, output or dependency
MIN_DUPLICATE_BYTES = 64  # shorter outputs, such as "ok", are equal by chance

_BLANK_VALUES: tuple[object, ...] = (None, "", [], {})
_PLACEHOLDER = re.compile(
    r"(ok(ay)?|done|n a|na|none|null|nil|todo|tbd|yes|test|rationale|reason|because|asdf|foo|lorem ipsum.*|(.)\3*)?"
)


@dataclass(frozen=True)
class Doubt:
    """The result of a failed check.

    Args:
        judgement: `flagged` asks for review. `empty` counts against the agent. `invalid` also invalidates the event.
        reason: An explanation. It is logged permanently, so it must not quote an input or output.
    """

    judgement: Literal["flagged", "empty", "invalid"]
    reason: str


@dataclass(frozen=True)
class Value:
    state: Literal["stored", "erased", "missing", "mismatched"]
    data: Any = None  # set if `state` is "stored"

    @property
    def is_omitted(self) -> bool:
        return self.state == "stored" and self.data is None

    @property
    def is_blank(self) -> bool:
        return self.state == "stored" and self.data in _BLANK_VALUES


@dataclass(frozen=True)
class Output:
    """A completed decision, or work that an agent reported."""

    id: str
    zone: str
    agent: str
    event: Proposal | Evidence
    action: str | None
    task: str | None
    writes: list[str]
    dependencies: list[Reference]
    executed: bool  # whether the log has its execution
    input: Value
    output: Value
    # Records this output under a key, and returns the ids of up to MAX_REPEATS earlier outputs in its planet
    # with the same key.
    find_duplicates: Callable[[object], list[str]]


Check = Callable[[Output], Doubt | None]


def payload_matches(output: Output) -> Doubt | None:
    for side, value in (("input", output.input), ("output", output.output)):
        if value.state == "mismatched":
            return Doubt("empty", f"the stored {side} does not match its hash, and was not erased")
    if "missing" in (output.input.state, output.output.state):
        return Doubt("flagged", "a value was hashed and not erased, but the store does not have it")
    return None


def action_recorded(output: Output) -> Doubt | None:
    if output.executed or output.dependencies or not output.input.is_omitted:
        return None
    if output.output.is_blank:
        return Doubt("empty", "work is claimed with no execution, input, output or dependency")
    return Doubt("flagged", "work is claimed with a result, but no recorded action led to it")


def not_boilerplate(output: Output) -> Doubt | None:
    """Check only outputs without values: adapters reuse one rationale per tool, but always record the arguments."""
    if output.dependencies or not (output.input.is_blank and output.output.is_blank):
        return None
    normalized_rationale = " ".join(re.findall(r"[^\W_]+", output.event.rationale.casefold()))
    if _PLACEHOLDER.fullmatch(normalized_rationale):
        return Doubt("empty", "the rationale is a placeholder, and there is no input, output or dependency")
    if not (output.input.is_omitted and (output.task or output.writes)):
        return None
    if output.find_duplicates(["work", output.agent, output.action, output.task, output.writes]):
        return None  # a repeated job may legitimately repeat its rationale
    if len(output.find_duplicates(["rationale", output.agent, normalized_rationale])) >= MAX_REPEATS:
        return Doubt("empty", "one rationale is reused for many jobs, with no input, output or dependency")
    return None


def not_duplicate(output: Output) -> Doubt | None:
    if len(values.encode_canonical(output.output.data)) < MIN_DUPLICATE_BYTES:
        return None
    duplicate_ids = output.find_duplicates(["output", output.output.data])
    return (
        Doubt("flagged", f"its output equals that of {duplicate_ids[0]}, so the work may be a duplicate")
        if duplicate_ids
        else None
    )


CHECKS: tuple[Check, ...] = (payload_matches, action_recorded, not_boilerplate, not_duplicate)
