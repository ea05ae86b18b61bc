"""The events that operators sign."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from ledger.core.format.events.base import Event
from ledger.core.format.fields import (
    MAX_ITEMS,
    Count,
    Hash,
    Id,
    Model,
    Name,
    Names,
    Pattern,
    PublicKey,
    Ratio,
    Signature,
    Text,
    ZoneName,
)
from ledger.core.globs import GlobSet
from ledger.core.policy import Policy

Role = Literal["root", "gatekeeper", "processor", "enroller", "agent", "approver", "auditor", "tuner"]


class Succession(Model, wire_name="Succession"):
    """A transfer from one root key to the next. Both keys sign it, so it can be copied into zones opened later."""

    key: PublicKey
    old_signature: Signature
    new_signature: Signature


class Opening(Event, wire_name="Opening"):
    """The first event of every zone. Its successions link the ledger's first root key to the batch's signer."""

    rules: Count
    founder: PublicKey
    successions: Annotated[list[Succession], Field(max_length=MAX_ITEMS)]


class RootRotation(Event, wire_name="RootRotation"):
    """Links the zone's root key to the batch's signer, so that the old private key need not be retained."""

    successions: Annotated[list[Succession], Field(min_length=1, max_length=MAX_ITEMS)]


class RulesUpgrade(Event, wire_name="RulesUpgrade"):
    """Later records are evaluated under this version of the rules. A release that lacks the version stops."""

    rules: Count


class Listing(Event, wire_name="Listing"):
    """A directory's entry for a zone, with the digest of that zone's first batch."""

    zone: ZoneName
    opening: Hash


class Bounds(Model, wire_name="Bounds"):
    """The limits of a tuner's authority."""

    min_strength: Ratio
    max_strength: Ratio
    boundaries: bool


class Grant(Event, wire_name="Grant"):
    """A key may act as `principal` (an agent's coordinate, or a name) in the zones that `scope` matches."""

    key: PublicKey
    role: Role
    principal: Name
    scope: Annotated[list[Pattern], Field(min_length=1, max_length=MAX_ITEMS)]
    profile: Name | None = None
    display_name: Name | None = None
    bounds: Bounds | None = None


class Revocation(Event, wire_name="Revocation"):
    """Permanently revokes a key. Its later records are discarded, and its unused approvals are void."""

    key: PublicKey
    rationale: Text


class PolicyChange(Event, wire_name="PolicyChange"):
    policy: Policy


class Home(Model, wire_name="Home"):
    zone: ZoneName
    owns: Names

    @cached_property
    def patterns(self) -> GlobSet:
        return GlobSet(self.owns)


class Territory(Event, wire_name="Territory"):
    """Which zone of a planet owns which names. While `moving_from` is set, a name that moves has no owner."""

    version: Count
    homes: Annotated[list[Home], Field(min_length=1)]
    moving_from: list[Home]


class Carried(Model, wire_name="Carried"):
    """A completed task or, if `version` is set, a resource version, copied from its previous home zone."""

    name: Name
    version: Name | None
    agent: Name
    event: Id


class Handover(Event, wire_name="Handover"):
    """Tasks and versions transferred from the zone `source`, which then had this size and root."""

    source: ZoneName
    size: Count
    root: Hash
    carried: Annotated[list[Carried], Field(max_length=MAX_ITEMS)]


class Loss(Event, wire_name="Loss"):
    """Records that the log lost its tail after reaching this size and root. Starts a new epoch."""

    epoch: Count
    lost_size: Count
    lost_root: Hash
    rationale: Text


class ClockReset(Event, wire_name="ClockReset"):
    """Resets the zone's time to this batch's timestamp, after a gatekeeper's clock ran ahead."""

    rationale: Text


class Erasure(Event, wire_name="Erasure"):
    """The payloads of these events, and of all events at positions below `before`, are to be destroyed."""

    events: Annotated[list[Id], Field(max_length=MAX_ITEMS)]
    before: Count | None
    rationale: Text
