"""Look-ups on Kafka. The gatekeeper already has the zone's state, so a client queries it instead of folding the log."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import override

from ledger.backends.kafka.log import require_kafka_log
from ledger.backends.kafka.query_protocol import Query, Response
from ledger.backends.kafka.topics import QUERIES, RESPONSES
from ledger.backends.kafka.zone_authority import is_gatekeeper_grant
from ledger.core import coordinates
from ledger.core.format.events import Grant, Outcome, Proposal, Reference
from ledger.core.format.ids import format_id
from ledger.core.format.records import Batch
from ledger.errors import BadEvidence, LedgerError, NotFound
from ledger.gatekeeper.local_queries import LocalStateReader
from ledger.gatekeeper.lookups import POSITION, Lookup
from ledger.storage import payloads
from ledger.storage.payloads import Payload, Side
from ledger.storage.replica import Replica

MAX_LOCAL_LAG = 16  # records; an index this close to the log's end catches up instead
RESEND_INTERVAL_SECONDS = 1.0  # a gatekeeper that takes a zone over has not received earlier queries
# A client waits about as long as folding would take, and at most long enough for a failover.
FOLDED_RECORDS_PER_SECOND = 1000
MIN_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS = 1.0, 8.0
MAX_ZONES_PER_EXCHANGE = 200

logger = logging.getLogger("ledger")


class RemoteStateReader(LocalStateReader):
    def __init__(self, replica: Replica) -> None:
        super().__init__(replica)
        self._log = require_kafka_log(replica.log)

    @override
    def look_up[T](self, zone: str, lookup: Lookup[T], subject: bytes = b"") -> T | None:
        return next(self._look_up_in_zones([zone], lookup, subject))[1]

    @override
    def find_event(self, event_id: bytes, near: str) -> Reference:
        for zones in self._group_candidate_zones(near):
            for zone, position in self._look_up_in_zones(zones, POSITION, event_id):
                if position is not None:
                    return Reference(id=event_id, zone=zone)
        raise NotFound(f"no event has the id {format_id(event_id)}")

    @override
    def _read_payload(self, batch: Batch, offset: int, event: Proposal | Outcome, side: Side) -> Payload | None:
        """Any copy with the right hash is valid, because the look-up has shown that the value is not erased."""
        for data in self._log.find_bundles_near_record(batch.header.zone, offset, payloads.get_bundle_key(batch)):
            for payload in payloads.parse_bundle(data):
                if payload["event"] == event.id and payloads.get_verified_value(
                    payload, side, getattr(event, f"{side}_hash")
                ):
                    return payload
        return super()._read_payload(batch, offset, event, side)

    def _group_candidate_zones(self, preferred_zone: str) -> Iterator[list[str]]:
        yield [preferred_zone]
        zones = [
            zone for zone in self._replica.list_zones(coordinates.get_galaxy(preferred_zone)) if zone != preferred_zone
        ]
        for start in range(0, len(zones), MAX_ZONES_PER_EXCHANGE):
            yield zones[start : start + MAX_ZONES_PER_EXCHANGE]

    def _look_up_in_zones[T](
        self, zones: Sequence[str], lookup: Lookup[T], subject: bytes
    ) -> Iterator[tuple[str, T | None]]:
        """`zones` are in one galaxy. Those that must be folded come last, so that the caller can stop before them."""
        queries, total_lag = [], 0
        for zone in zones:
            marks = self._replica.home.high_water_marks.get_marks(
                zone
            )  # first, or a mark raised concurrently would look like a loss
            last_offset = self._log.get_end_offset(zone) - 1
            with self._replica.index.open_transaction():
                lag = last_offset - self._replica.index.get_zone(zone).offset
            if lag > MAX_LOCAL_LAG and not coordinates.is_directory(zone):
                queries.append(Query.create(zone, last_offset, marks, lookup, subject))
                total_lag += lag
        fold_seconds = max(total_lag / FOLDED_RECORDS_PER_SECOND, MIN_TIMEOUT_SECONDS)
        timeout = min(fold_seconds, MAX_TIMEOUT_SECONDS, self._replica.home.timeout)
        responses = self._collect_responses(queries, timeout) if queries else {}
        unanswered = {query.zone for query in queries} - responses.keys()
        for zone in sorted(zones, key=unanswered.__contains__):
            if response := responses.get(zone):
                self._replica.home.high_water_marks.save_mark(zone, response.mark)
                yield zone, None if response.result is None else lookup.load(response.result)
            else:
                yield zone, super().look_up(zone, lookup, subject)

    def _collect_responses(self, queries: list[Query], timeout: float) -> dict[str, Response]:
        """Omits a zone that does not extend this host's high-water marks. Folding it then raises the precise error."""
        responses = {}
        try:
            for zone, response in self._exchange_messages({query.digest: query for query in queries}, timeout):
                if response.extends_marks:
                    responses[zone] = response
        except LedgerError as error:  # for example, the query topics are missing or denied by ACLs
            logger.info("cannot query a gatekeeper, so the zone is folded locally: %s", error)
        return responses

    def _exchange_messages(self, pending: dict[bytes | None, Query], timeout: float) -> Iterator[tuple[str, Response]]:
        zone = next(iter(pending.values())).zone
        galaxy, reader = coordinates.get_galaxy(zone), self._log.reader.get()
        query_topic, response_topic = (
            self._log.get_topic_name(galaxy, QUERIES),
            self._log.get_topic_name(galaxy, RESPONSES),
        )

        @cache
        def get_grant(key: bytes) -> Grant | None:
            with self._replica.open_view(coordinates.get_directory_zone(zone)) as directory:
                return directory.get_active_grant(key)

        start, deadline = reader.get_end_offset(response_topic), None
        while deadline is None or time.monotonic() < deadline:
            for unanswered in pending.values():
                self._log.get_producer().send(query_topic, unanswered.data)
            deadline = deadline or time.monotonic() + timeout  # counted from when the producer is connected
            resend_at = min(deadline, time.monotonic() + RESEND_INTERVAL_SECONDS)
            for message in reader.follow_topic(response_topic, start, resend_at):
                start = (message.offset() or 0) + 1
                if query := pending.get(message.key()):
                    with suppress(BadEvidence):
                        response = query.verify_response(self._log.ledger_id, message.value() or b"")
                        if is_gatekeeper_grant(get_grant(response.key), query.zone):
                            del pending[query.digest]
                            yield query.zone, response
                if not pending:
                    return
