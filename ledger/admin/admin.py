"""The operator's API."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from pydantic import ValidationError

from ledger.admin import erasure, grants, handover, principals, root_rotation, zones
from ledger.admin.erasure import ErasureResult
from ledger.admin.event_writer import AdminEventWriter
from ledger.admin.strictness import find_weaker_settings
from ledger.admin.transfers import Transfer, describe_weakening, find_transfers
from ledger.admin.upgrade import ZoneUpgrade, upgrade_ledger
from ledger.backends import get_backend
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer, format_key, parse_key
from ledger.core.fold import CLOCK_HORIZON
from ledger.core.format.events import Bounds, ClockReset, Grant, Home, Loss, PolicyChange, Role
from ledger.core.format.fields import convert_validation_error
from ledger.core.format.ids import parse_id
from ledger.core.policy import Policy
from ledger.errors import InvalidInput, LedgerError, LostTail
from ledger.gatekeeper.channel import Channel, make_unknown_zone_error
from ledger.signing.keyring import Passphrase, validate_key_name, wrap_signer
from ledger.storage import clock
from ledger.storage.replica import Replica

Patterns = str | Sequence[str]


class Admin:
    """Manages a ledger's zones, keys and payloads. Get one from `client.admin()`.

    It signs with the root key, with an enroller's key, which can only add agents, or with a tuner's key. A method that
    writes raises `Refused` if the key may not make that change, and `Unavailable` if the store does not respond. Every
    method can be called again after a crash.
    """

    def __init__(self, replica: Replica, signer: Signer, channel: Callable[[], Channel]) -> None:
        self._replica = replica
        self._signer = wrap_signer(signer)
        self._get_channel = channel

    def add_zone(
        self,
        zone: str,
        *,
        owns: Patterns = (),
        policy: Policy | None = None,
        strength: float | None = None,
        observe: bool | None = None,
    ) -> None:
        """Open a zone, and move to it the tasks and versions that its patterns match.

        Args:
            zone: The new zone's coordinate.
            owns: Patterns of the task and resource names that it owns.
            policy: Its policy. By default it inherits the policy that governs those names now.
            strength: Overrides that setting of the policy.
            observe: Overrides that setting of the policy.

        Raises:
            InvalidInput: The zone exists, or `policy` is None and no single policy can be inherited.
            Unavailable: A decision on a name that would move is unsettled, or is still running after the timeout.
        """
        zone = _parse_working_zone(zone)
        with self.open_writer() as writer:
            patterns = Home(zone=zone, owns=_to_list(owns)).owns
            current = handover.read_ownership_map(writer, zone)
            if current and any(home.zone == zone for home in current.moving_from or current.homes):
                raise InvalidInput(f"zone {zone} exists already; change it with `ledger zone set`")
            policy = policy or self._inherit_policy(zone, patterns, current.homes if current else [])
            change = _make_policy_change(override_policy(policy, strength, observe))
            zones.open_zone(writer, coordinates.get_audit_zone(zone))
            zones.open_zone(writer, zone, [change])
            if self.get_policy(zone) != change.policy:  # an interrupted call opened the zone with another policy
                writer.write(zone, [change])
            handover.set_ownership(writer, {zone: patterns})

    def set_zone(
        self,
        zone: str,
        *,
        owns: Patterns | None = None,
        policy: Policy | None = None,
        strength: float | None = None,
        observe: bool | None = None,
        allow_weaker_policy: bool = False,
    ) -> None:
        """Change a zone. A change of policy refuses the decisions that have not yet run; propose them again.

        Args:
            zone: The zone's coordinate.
            owns: Replaces all of its patterns.
            policy: Replaces its whole policy, which then also governs the names that it gains.
            strength: Overrides that setting of the policy.
            observe: Overrides that setting of the policy.
            allow_weaker_policy: Move names even to a zone whose policy is weaker than that of their current zone.

        Raises:
            InvalidInput: Names would move to a weaker policy that the arguments do not specify.
            NotFound: The zone does not exist.
            Unavailable: A decision on a name that would move is unsettled, or is still running after the timeout.
        """
        zone = _parse_working_zone(zone)
        with self.open_writer() as writer:
            patterns = None if owns is None else Home(zone=zone, owns=_to_list(owns)).owns
            old_policy = self.get_policy(zone)
            new_policy = override_policy(policy or old_policy, strength, observe)
            if patterns is not None and not allow_weaker_policy:
                for transfer, pattern in _find_transfers(writer, {zone: patterns}).items():
                    source, target = self.get_policy(transfer.source), self.get_policy(transfer.target)
                    if transfer.target == zone:  # the caller has chosen each setting that the arguments specify
                        source, target = override_policy(policy or source, strength, observe), new_policy
                    _reject_weakening(transfer, pattern, source, target)
            if new_policy != old_policy:
                writer.write(zone, [_make_policy_change(new_policy)])
            handover.set_ownership(writer, {zone: patterns})

    def set_boundaries(self, owns: Mapping[str, Patterns], *, allow_weaker_policy: bool = False) -> None:
        """Replace the patterns of several zones of one planet, in one hand-over.

        Args:
            owns: The new patterns, by zone.
            allow_weaker_policy: Move names even to a zone whose policy is weaker than that of their current zone.

        Raises:
            InvalidInput: The zones are on several planets, or names would move to a weaker policy.
            NotFound: One of the zones does not exist.
            Unavailable: A decision on a name that would move is unsettled, or is still running after the timeout.
        """
        patterns_by_zone = {_parse_working_zone(zone): _to_list(patterns) for zone, patterns in owns.items()}
        if len({coordinates.get_planet(zone) for zone in patterns_by_zone}) != 1:
            raise InvalidInput(f"owns has the zones {list(patterns_by_zone)}; expected zones of one planet")
        for zone in patterns_by_zone:
            self.get_policy(zone)  # raises NotFound if the zone does not exist
        with self.open_writer() as writer:
            if not allow_weaker_policy:
                for transfer, pattern in _find_transfers(writer, patterns_by_zone).items():
                    _reject_weakening(
                        transfer, pattern, self.get_policy(transfer.source), self.get_policy(transfer.target)
                    )
            handover.set_ownership(writer, patterns_by_zone)

    def widen_grant(self, grant: Grant, zones: Sequence[str]) -> None:
        """Add zones to the scope of a granted key.

        Args:
            grant: An active grant, as returned by `list_grants`.
            zones: The coordinates of the zones to add.

        Raises:
            InvalidInput: The key is revoked, or a zone is malformed or reserved.
        """
        scope = list(dict.fromkeys([*grant.scope, *map(_parse_working_zone, zones)]))
        with self.open_writer() as writer:
            grants.grant_key(writer, Grant.model_validate(dict(grant) | {"scope": scope}))

    def get_policy(self, zone: str) -> Policy:
        """Return the policy that is in force in a zone.

        Args:
            zone: The zone's coordinate.

        Returns:
            The zone's current policy.

        Raises:
            NotFound: The zone does not exist.
        """
        with self._replica.open_view(coordinates.parse_zone(zone)) as state:
            if not state.size:
                raise make_unknown_zone_error(state.name)
            return state.policy

    def add_agent(
        self,
        coordinate: str,
        *,
        zones: Patterns = (),
        profile: str | None = None,
        name: str | None = None,
        public_key: str | None = None,
    ) -> str:
        """Grant an agent its own zone. Adding it again widens its scope.

        Args:
            coordinate: The agent's coordinate, such as `G1.U1.P1.Z1.A1`.
            zones: Patterns of further zones that it may work in, all in its own galaxy.
            profile: The policy profile that limits its actions.
            name: A display name.
            public_key: A key that was created elsewhere. By default a key file is created in this home.

        Returns:
            The agent's public key.

        Raises:
            InvalidInput: An argument is malformed, a zone is in another galaxy, or the agent has a different key.
            NotFound: The agent's own zone does not exist.
        """
        agent = coordinates.parse_agent(coordinate)
        own_zone = _parse_working_zone(coordinates.get_zone_name(agent))
        scope = [own_zone, *map(coordinates.parse_pattern, _to_list(zones))]
        if {coordinates.get_galaxy(pattern) for pattern in scope} != {coordinates.get_galaxy(agent)}:
            raise InvalidInput(
                f"the scope {' '.join(scope)} spans galaxies; expected only zones of {coordinates.get_galaxy(agent)}"
            )
        if not self._replica.is_listed(own_zone):
            raise make_unknown_zone_error(own_zone)
        return self.grant_role("agent", agent, scope, profile=profile, name=name, public_key=public_key)

    def add_approver(
        self, name: str, scope: Patterns, *, passphrase: Passphrase = None, public_key: str | None = None
    ) -> str:
        """Grant a person the approver role. Adding them again widens their scope.

        Args:
            name: The approver's name.
            scope: Patterns of the zones in which they may approve.
            passphrase: The passphrase of the new key file.
            public_key: A key that was created elsewhere. By default a key file is created in this home.

        Returns:
            The approver's public key.

        Raises:
            InvalidInput: An argument is malformed, or `name` already has another role or a different key.
        """
        return self.grant_role("approver", name, scope, passphrase=passphrase, public_key=public_key)

    def grant_role(
        self,
        role: Role,
        principal: str,
        scope: Patterns,
        *,
        profile: str | None = None,
        name: str | None = None,
        bounds: Bounds | None = None,
        passphrase: Passphrase = None,
        public_key: str | None = None,
    ) -> str:
        """Grant a role to a principal. Granting it again widens the scope.

        Args:
            role: Any role except `root`.
            principal: An agent's coordinate, or a name for any other role.
            scope: Patterns of the zones in which the grant is valid.
            profile: An agent's policy profile; for an enroller, the profile of every agent that it adds.
            name: A display name.
            bounds: The changes that a tuner may make. Required for a tuner, and not allowed for other roles.
            passphrase: The passphrase of the new key file, for an approver or auditor.
            public_key: A key that was created elsewhere. By default a key file is created in this home.

        Returns:
            The granted public key.

        Raises:
            InvalidInput: An argument is malformed, the key is revoked, or `principal` has another role or key.
        """
        if coordinates.is_agent(validate_key_name(principal).upper()) != (role == "agent"):
            raise InvalidInput(
                f"{principal!r} cannot name this {role}: an agent needs a coordinate, other roles a name"
            )
        if role == "root" or principal == "root":
            raise InvalidInput("the root role cannot be granted; use `ledger key rotate root`")
        if (role == "tuner") != (bounds is not None) or (bounds and bounds.min_strength > bounds.max_strength):
            raise InvalidInput(
                f"role is {role} and bounds is {bounds!r}; expected bounds for a tuner only, with min_strength at most"
                " max_strength"
            )
        patterns = [coordinates.parse_pattern(pattern) for pattern in _to_list(scope)]
        if not patterns or any(coordinates.get_galaxy(pattern) == "G0" for pattern in patterns):
            raise InvalidInput(f"a grant needs a scope outside the reserved galaxy G0, such as G1.U1; got {patterns}")
        key = None if public_key is None else parse_key(public_key)
        with self.open_writer() as writer:
            requested = Grant(
                id=clock.generate_id(),
                key=key or bytes(32),
                role=role,
                principal=principal,
                scope=list(dict.fromkeys(patterns)),
                profile=profile,
                display_name=name,
                bounds=bounds,
            )
            return format_key(principals.add_principal(writer, requested, key, passphrase))

    def list_grants(self, within: str = coordinates.GLOBAL_SCOPE) -> list[Grant]:
        """List the grants that are not revoked.

        Args:
            within: A galaxy, such as `G1`, whose directory to read. By default, all of them.

        Returns:
            The grants, oldest first.
        """
        return grants.list_active_grants(self._replica, within)

    def revoke_keys(self, principal: str, rationale: str = "") -> None:
        """Revoke all of a principal's keys, and return once every zone has the revocation.

        Its unused approvals become void. Events that it signed earlier still verify.

        Args:
            principal: An agent's coordinate, or the name of another principal.
            rationale: The reason. It stays in the log permanently.

        Raises:
            InvalidInput: `principal` is `root`.
            NotFound: No key was ever granted to `principal`.
            Unavailable: Some zones could not be written to. The others have the revocation.
        """
        if principal == "root":
            raise InvalidInput("the root key cannot be revoked, only rotated")
        with self.open_writer() as writer:
            grants.revoke_keys(writer, principal, rationale)

    def rotate_key(self, principal: str, *, public_key: str | None = None, passphrase: Passphrase = None) -> str:
        """Grant a principal a new key, and then revoke its other keys.

        Args:
            principal: An agent's coordinate, or the name of another principal. `root` calls `rotate_root`.
            public_key: A key that was created elsewhere. By default the key file in this home is replaced.
            passphrase: The passphrase of the new key file.

        Returns:
            The new public key.

        Raises:
            InvalidInput: `public_key` is None and the principal's key is not in this home, or it is given for the
                root or for an embedded ledger's gatekeeper.
            NotFound: No key was ever granted to `principal`.
        """
        if principal == "root":
            if public_key is not None:
                raise InvalidInput("a new root key must sign its own rotation, so a public key is not enough")
            return self.rotate_root(passphrase=passphrase)
        key = None if public_key is None else parse_key(public_key)
        with self.open_writer() as writer:
            return format_key(
                principals.rotate_principal_key(writer, validate_key_name(principal), key, passphrase, "Rotated")
            )

    def rotate_root(self, successor: Signer | None = None, *, passphrase: Passphrase = None) -> str:
        """Replace the root key. This object signs with the new key afterwards.

        Args:
            successor: The new root key. By default a key file is created in this home.
            passphrase: The passphrase of the new key file.

        Returns:
            The new root public key.

        Raises:
            InvalidInput: `successor` was already used in this ledger.
            Unavailable: Some zones still have the old key. Call this again to finish the rotation.
        """
        with self.open_writer() as writer:
            try:
                root_rotation.rotate_root(writer, successor and wrap_signer(successor), passphrase)
            finally:
                self._signer = writer.signer
        return format_key(self._signer.public_key)

    def erase_event(self, id: str, rationale: str = "", *, dry_run: bool = False) -> ErasureResult:
        """Erase an event's input and output; for a decision, those of its outcome and its steps too.

        Args:
            id: The event's id.
            rationale: The reason. It stays in the log permanently.
            dry_run: Erase nothing, and return what would be erased.

        Returns:
            The event's zone, and the ids of the event and of its steps in any zone.

        Raises:
            InvalidInput: `id` is malformed, or the event is of a kind that has no payload.
            NotFound: No event has this id.
        """
        by_zone = self._run_erasure(erasure.plan_event_erasure(self._replica, parse_id(id)), rationale, dry_run)
        return ErasureResult(by_zone[0].zone, [event_id for erased in by_zone for event_id in erased.events])

    def erase_subject(
        self, subject: str, rationale: str = "", *, within: str = "*", dry_run: bool = False
    ) -> list[ErasureResult]:
        """Erase every payload that was recorded with `subject`, and the outcomes and steps of its decisions.

        Args:
            subject: As given to `record` or `propose`.
            rationale: The reason. It stays in the log permanently.
            within: A pattern of the zones to search for the subject.
            dry_run: Erase nothing, and return what would be erased.

        Returns:
            The erased events of each zone; an empty list if the subject matches nothing.

        Raises:
            InvalidInput: `subject` is empty, or `rationale` contains it.
        """
        plan = erasure.plan_subject_erasure(self._replica, subject, within, rationale)
        return self._run_erasure(plan, rationale, dry_run)

    def erase_expired(self, within: str = "*", *, dry_run: bool = False) -> list[ErasureResult]:
        """Apply each zone's `payload_days` now. Gatekeepers also do this, up to two hours later.

        Args:
            within: A pattern of the zones.
            dry_run: Erase nothing, and return what would be erased.

        Returns:
            For each zone with expired payloads, the position below which they are erased.
        """
        if dry_run:
            return erasure.find_expired_payloads(self._replica, within)
        with self.open_writer() as writer:
            return erasure.erase_expired(writer, within)

    def record_loss(self, zone: str, rationale: str) -> None:
        """Record that a zone's log has lost its tail, so that the zone accepts work again.

        This voids the zone's open grants and marks their outcomes unknown. Every later audit reports the loss.

        Args:
            zone: The zone's coordinate.
            rationale: What happened. It stays in the log permanently.

        Raises:
            NotFound: The zone does not exist.
        """
        zone = coordinates.parse_zone(zone)
        with self.open_writer() as writer, self._replica.index.open_transaction():
            marks, state = self._replica.home.high_water_marks.get_marks(zone), self._replica.fold_new_records(zone)
            if not state.size:
                raise make_unknown_zone_error(zone)
            # Another host may have observed a longer log, so no local high-water mark has to show the loss.
            tree_heads = [mark[:3] for mark in marks]
            if coordinates.is_working_zone(zone) and (
                anchor_row := self._replica.fold_new_records(coordinates.get_audit_zone(zone)).anchors.get(zone)
            ):
                tree_heads.append((anchor_row.anchor.epoch, anchor_row.anchor.size, anchor_row.anchor.root))
            last_head = max(tree_heads, default=(state.head.epoch, state.size, state.head.root))
            epoch = max(last_head[0], state.head.epoch) + 1
            loss = Loss(
                id=clock.generate_id(), epoch=epoch, lost_size=last_head[1], lost_root=last_head[2], rationale=rationale
            )
            directory = self._replica.fold_new_records(coordinates.get_directory_zone(zone))
            lost_keys = zones.iterate_missing_key_events(directory, state)  # the lost tail may include a revocation
            writer.write(zone, [*lost_keys, loss], ignore_lost_tail=True)

    def confirm_final(self) -> None:
        """State that this embedded home is the final copy of its ledger, so that its open grants stay valid.

        Raises:
            InvalidInput: The ledger is on Kafka, where copying a home does not copy the log.
        """
        replica, backend = self._replica, get_backend(self._replica.home)
        if not backend.is_log_in_home:
            raise InvalidInput(f"the ledger in {replica.home.path} is on Kafka; only an embedded home can be a copy")
        with self.open_writer(), replica.index.open_transaction():
            for name in filter(coordinates.is_working_zone, replica.list_zones()):
                backend.set_copied_size(replica.home, replica.log, name, 0)

    def reset_clock(self, zone: str | None, rationale: str) -> list[str]:
        """Set the time of every zone that is ahead back to this machine's, after a gatekeeper's clock ran ahead.

        Args:
            zone: A zone to reset even if it is not ahead, or None.
            rationale: What happened. It stays in the log permanently.

        Returns:
            The zones that were reset, including audit zones and directories.
        """
        names = set() if zone is None else {coordinates.parse_zone(zone)}
        for name in self._replica.list_zones():
            # A zone with a lost tail rejects writes, which must not prevent resetting the others.
            with suppress(LostTail), self._replica.open_view(name) as state:
                if state.head.now > clock.now() + CLOCK_HORIZON:
                    names.add(name)
        reset_zones = sorted(names, key=coordinates.get_level_numbers)
        with self.open_writer() as writer:
            for name in reset_zones:
                writer.write(name, [ClockReset(id=clock.generate_id(), rationale=rationale)])
        return reset_zones

    def _run_erasure(self, plan: erasure.ErasurePlan, rationale: str, dry_run: bool) -> list[ErasureResult]:
        if not dry_run:
            with self.open_writer() as writer:
                erasure.apply_plan(writer, plan, rationale)
        return erasure.summarize_plan(plan)

    def _inherit_policy(self, zone: str, owns: list[str], homes: list[Home]) -> Policy:
        """Return the strictest policy among the zones whose work can move to the new `zone`."""
        if homes:
            transfers = find_transfers(homes, handover.replace_patterns(homes, {zone: owns}))
            sources = {transfer.source for transfer in transfers} or {homes[0].zone}
        else:  # a new planet takes no names, but an agent whose scope covers it can propose there
            agents = (grant for grant in self.list_grants(coordinates.get_galaxy(zone)) if grant.role == "agent")
            sources = {
                coordinates.get_zone_name(each.principal)
                for each in agents
                if coordinates.covers_zone(each.scope, zone)
            }
        policies = [self.get_policy(name) for name in sorted(sources, key=coordinates.get_level_numbers)] or [Policy()]
        for candidate in policies:
            if not any(find_weaker_settings(other, candidate) for other in policies):
                return candidate
        raise InvalidInput(
            f"{zone} would take work from {', '.join(sorted(sources, key=coordinates.get_level_numbers))},"
            " and none of their"
            " policies is as strict as all the others; specify its policy with --policy FILE, or policy= in Python"
        )

    def upgrade(self) -> list[ZoneUpgrade]:
        """Move every zone to the newest format and rules. Open decisions, approvals and finished tasks stay in force.

        Older releases cannot read the ledger afterwards, so install this one on every host first.

        Returns:
            Every zone, with its version before and after.

        Raises:
            Refused: The key is not the root key.
        """
        with self.open_writer() as writer:
            return upgrade_ledger(writer)

    @contextmanager
    def open_writer(self) -> Iterator[AdminEventWriter]:
        # For this package's own commands, so it has no docstring and is not in the API reference.
        writer = AdminEventWriter(self._replica, self._signer)
        try:
            yield writer
        except ValidationError as error:
            raise convert_validation_error(error) from None
        finally:
            for name in sorted(writer.written_zones):
                with suppress(LedgerError):  # the change is durable, and the next writer signs the checkpoint
                    self._get_channel().run_maintenance(name, checkpoint=True)


def override_policy(policy: Policy, strength: float | None, observe: bool | None) -> Policy:
    """Return `policy` with each of `strength` and `observe` that is not None. Raises InvalidInput if out of range."""
    overrides = {name: value for name, value in (("strength", strength), ("observe", observe)) if value is not None}
    try:
        return Policy.model_validate(dict(policy) | overrides) if overrides else policy
    except ValidationError as error:
        raise convert_validation_error(error) from None


def _find_transfers(writer: AdminEventWriter, owns: Mapping[str, list[str]]) -> dict[Transfer, str]:
    ownership_map = handover.read_ownership_map(writer, next(iter(owns)))
    return (
        find_transfers(ownership_map.homes, handover.replace_patterns(ownership_map.homes, owns))
        if ownership_map
        else {}
    )


def _reject_weakening(transfer: Transfer, pattern: str, source: Policy, target: Policy) -> None:
    if weakening := describe_weakening(transfer, pattern, source, target):
        raise InvalidInput(
            f"{weakening}. Give {transfer.target} a policy that is at least as strict, or use `ledger zone set` with"
            " --allow-weaker-policy (allow_weaker_policy=True in Python)"
        )


def _make_policy_change(policy: Policy) -> PolicyChange:
    from ledger.policy_file.lint import check_policy  # imports YAML, which adding an agent does not need

    change = PolicyChange(id=clock.generate_id(), policy=policy)
    check_policy(change.policy)
    return change


def _parse_working_zone(text: str) -> str:
    zone = coordinates.parse_zone(text)
    if not coordinates.is_working_zone(zone):
        raise InvalidInput(f"{zone} is reserved: galaxies, universes and planets are numbered from 1")
    return zone


def _to_list(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)
