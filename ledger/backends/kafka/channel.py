"""The `Channel` to a gatekeeper on Kafka.

A client does not fold its zone, so its start-up does not grow with the log. It folds only the galaxy's directory, for
the keys, and then tails the zone from its current end (`zone_listener.py`). For all else it queries the gatekeeper.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import override

from ledger.backends.kafka.log import require_kafka_log
from ledger.backends.kafka.zone_listener import ZoneListener
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer
from ledger.core.fold import CLOCK_HORIZON
from ledger.core.format.events import SIGNERS, Grant, Territory
from ledger.core.format.records import Batch, Writer
from ledger.core.rules.admission import can_write_zone
from ledger.errors import Unconfirmed
from ledger.gatekeeper.channel import BrokenChainError, Channel, VerdictFutures, make_not_authorized_error
from ledger.gatekeeper.local_queries import LocalStateReader
from ledger.gatekeeper.lookups import CHAIN
from ledger.gatekeeper.pending_events import build_tick
from ledger.storage import clock
from ledger.storage.log import Bundle
from ledger.storage.replica import Replica

TICK_TIMEOUT_SECONDS = 1.0


class KafkaChannel(Channel):
    max_requests_per_batch = 100  # so that the gatekeeper evaluates one batch while callers act on the previous one

    def __init__(self, replica: Replica, finder: LocalStateReader) -> None:
        self._replica = replica
        self._finder = finder
        self._log = require_kafka_log(replica.log)
        self._listener = ZoneListener(replica, finder)

    @override
    def submit_batch(self, batch: Batch, bundles: Sequence[Bundle], verdict_futures: VerdictFutures) -> None:
        header, subscription = batch.header, self._listener.get_subscription(batch.header.zone)
        self._require_authorization(batch)
        self._finder.require_version(header.zone, batch.version, batch.encoded)
        if header.sequence and header.writer not in subscription.intact_writers:
            last_digest = self._finder.look_up(header.zone, CHAIN, header.key + header.writer)
            if last_digest not in (header.previous, batch.digest):
                raise BrokenChainError
        subscription.intact_writers.add(header.writer)
        awaited = subscription.verdict_futures
        for leaf, future in verdict_futures.items():
            awaited[leaf] = future
            future.add_done_callback(lambda _, leaf=leaf: awaited.pop(leaf, None))  # type: ignore[misc]

        # Only reading the record back shows that no revocation preceded it.
        echo: Future[None] = Future()
        subscription.echo_futures[batch.record] = header.key, echo
        try:
            self._log.append(header.zone, [batch.record], bundles)
            echo.result(self._replica.home.timeout)
        except TimeoutError:
            self._listener.cancel_subscription(subscription, "a write could not be read back")
            raise Unconfirmed(f"a write to {header.zone} was acknowledged but could not be read back") from None
        finally:
            subscription.echo_futures.pop(batch.record, None)

    @override
    def advance_zone_clock(self, zone: str, signer: Signer) -> None:
        """Any record causes a checkpoint, which carries the time. If none arrives, the caller writes regardless."""
        subscription, now = self._listener.get_subscription(zone), clock.now()
        if now - subscription.last_tick_time > CLOCK_HORIZON // 2 and self.is_writer_granted(zone, signer.public_key):
            subscription.last_tick_time = now
            subscription.gatekeeper_wrote.clear()
            batch = Writer(self._log.ledger_id, zone, signer, clock.generate_id()).sign_batch([build_tick()], now)
            self._log.append(zone, [batch.record])
            subscription.gatekeeper_wrote.wait(TICK_TIMEOUT_SECONDS)

    @override
    def is_held(self, zone: str, decision_id: bytes) -> bool:
        return decision_id in self._listener.get_subscription(zone).held_decisions

    @override
    def get_territory(self, zone: str) -> Territory | None:
        return self._listener.get_subscription(zone).authority.territory

    @override
    def is_writer_granted(self, zone: str, key: bytes) -> bool:
        return self._get_grant(zone, key) is not None

    @override
    def run_maintenance(self, name: str, *, checkpoint: bool = False) -> None:
        """`ledger serve` runs maintenance."""

    @override
    def close(self) -> None:
        self._listener.close()

    def _require_authorization(self, batch: Batch) -> None:
        """Refuse now what the zone would discard, because a discard is not reported to its writer."""
        zone = batch.header.zone
        if (grant := self._get_grant(zone, batch.header.key)) is None:
            raise make_not_authorized_error(zone, "its key is revoked, or has no grant there")
        for kind in batch.kinds:
            if grant.role not in SIGNERS[kind]:
                cause = f"{grant.principal} has the role {grant.role}, which may not sign a {kind.wire_name}"
                raise make_not_authorized_error(zone, cause)

    def _get_grant(self, zone: str, key: bytes) -> Grant | None:
        subscription = self._listener.subscriptions.get(zone)
        if subscription and key in subscription.local_grants:
            return None if subscription.authority.is_revoked(key) else subscription.local_grants[key]
        with self._replica.open_view(coordinates.get_directory_zone(zone)) as directory:
            grant = directory.get_active_grant(key)
        if grant is None or not can_write_zone(grant, zone):
            return None
        if subscription:
            subscription.local_grants[key] = grant
        return grant
