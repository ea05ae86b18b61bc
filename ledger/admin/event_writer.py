"""Appends an operator's events directly to the log. They need no verdict, so no gatekeeper has to be running."""

from collections.abc import Sequence

from ledger.core.crypto.keys import Signer
from ledger.core.fold_result import Discard
from ledger.core.format.events import Event
from ledger.core.format.records import Writer, encode_event, require_version
from ledger.core.rules.admission import admit_batch
from ledger.gatekeeper.batching import sign_batches
from ledger.gatekeeper.channel import make_not_authorized_error
from ledger.storage import clock
from ledger.storage.replica import Replica


class AdminEventWriter:
    def __init__(self, replica: Replica, signer: Signer) -> None:
        self.replica = replica
        self.signer = signer
        self.written_zones: set[str] = set()

    def write(self, name: str, events: Sequence[Event], *, ignore_lost_tail: bool = False) -> None:
        """Append `events` to the zone `name`, and return once the fold has accepted all of them.

        With `ignore_lost_tail`, the zone's log need not extend this host's high-water marks.
        """
        replica, encoded = self.replica, [encode_event(event) for event in events]
        batch_writer = Writer(replica.home.ledger_id, name, self.signer, clock.generate_id())
        read_zone = replica.fold_new_records if ignore_lost_tail else replica.sync_zone
        with replica.index.open_transaction():
            if any(each.version > 1 for each in encoded):
                require_version(name, read_zone(name).head.rules_version, encoded)
            for batch in sign_batches(batch_writer, encoded):
                if isinstance(discard := admit_batch(read_zone(name), batch), Discard):
                    raise make_not_authorized_error(name, discard.detail)
                replica.log.append(name, [batch.record])
                self.written_zones.add(name)
                chain = read_zone(name).writers.get(self.signer.public_key + batch_writer.id)
                if chain is None or chain.previous != batch.digest:
                    raise make_not_authorized_error(name, "another operator changed the zone concurrently")
