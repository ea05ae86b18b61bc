"""The Kafka ACLs that each role needs. The tests check the manual's table against this one."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from ledger.core import coordinates
from ledger.errors import InvalidInput

ResourceSet = Literal["ledger", "galaxy", "zones", "logs", "questions", "groups"]

_WRITE_OPERATIONS = ("Write", "DescribeConfigs")  # a writer checks a topic's settings first
OPERATIONS_BY_ROLE: dict[str, dict[ResourceSet, tuple[str, ...]]] = {
    "operator": {"ledger": ("Create", "Read", *_WRITE_OPERATIONS, "AlterConfigs")},
    "gatekeeper": {"ledger": ("Create", "Read", *_WRITE_OPERATIONS)},
    "processor": {"ledger": ("Create", "Read", *_WRITE_OPERATIONS), "groups": ("Read",)},
    "enroller": {"galaxy": ("Read", *_WRITE_OPERATIONS)},
    "tuner": {"galaxy": ("Read", *_WRITE_OPERATIONS)},
    "agent": {"galaxy": ("Read",), "zones": _WRITE_OPERATIONS, "questions": ("Write",)},
    "approver": {"galaxy": ("Read",), "logs": _WRITE_OPERATIONS, "questions": ("Write",)},
    "auditor": {
        "ledger": ("Read",),
        "logs": _WRITE_OPERATIONS,
        "questions": ("Write",),
    },  # `verify` reads the root directory
}


class Acl(NamedTuple):
    resource: Literal["topic", "group"]
    pattern: Literal["literal", "prefixed"]
    name: str
    operations: tuple[str, ...]


def build_acls(ledger_id: bytes, role: str, scope: Sequence[str] = ()) -> list[Acl]:
    """Return the ACLs that `role` needs on the ledger, for a grant with the zone patterns `scope`."""
    if role not in OPERATIONS_BY_ROLE:
        raise InvalidInput(f"role {role!r} has no ACLs; expected one of {', '.join(OPERATIONS_BY_ROLE)}")
    patterns = [coordinates.parse_pattern(pattern) for pattern in scope]
    if not patterns and OPERATIONS_BY_ROLE[role].keys() - {"ledger", "groups"}:
        raise InvalidInput(f"the ACLs of role {role} depend on its scope; pass one, such as G1.U1.P1.Z1")
    prefix = f"ledger.{ledger_id.hex()}."
    acls = (
        acl
        for resource_set, operations in OPERATIONS_BY_ROLE[role].items()
        for acl in _iterate_acls(prefix, resource_set, patterns, operations)
    )
    # Readers join no group and commit no offsets, but librdkafka looks up the coordinator of the one it is given.
    return [*dict.fromkeys(acls), Acl("group", "literal", f"{prefix}readers", ("Describe",))]


def _iterate_acls(
    prefix: str, resource_set: ResourceSet, patterns: list[str], operations: tuple[str, ...]
) -> Iterator[Acl]:
    if resource_set in ("ledger", "groups"):
        yield Acl("topic" if resource_set == "ledger" else "group", "prefixed", prefix, operations)
        return
    for pattern in patterns:
        levels = list(
            takewhile(lambda level: "*" not in level, pattern.split(".")[: 1 if resource_set == "galaxy" else 4])
        )
        if resource_set == "questions":
            if levels:  # otherwise it may write to every topic already
                yield Acl("topic", "literal", f"{prefix}{levels[0]}.questions", operations)
        elif len(levels) == 4:  # as a prefix, Z1 would also match Z10
            for suffix in ("", ".payloads") if resource_set == "zones" else ("",):
                yield Acl("topic", "literal", prefix + ".".join(levels) + suffix, operations)
        else:
            yield Acl("topic", "prefixed", prefix + "".join(f"{level}." for level in levels), operations)
