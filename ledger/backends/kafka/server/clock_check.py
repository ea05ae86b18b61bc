"""A gatekeeper's time moves every deadline, so a gatekeeper stops if its clock differs too much from the broker's."""

import time

from ledger.backends.kafka.log import KafkaLog
from ledger.core.format.fields import SECOND
from ledger.errors import Misconfigured
from ledger.gatekeeper.pending_events import MAX_CLOCK_ERROR
from ledger.storage import clock


class GatekeeperDisabledError(Misconfigured):
    """This gatekeeper must not sign in any zone: its key is revoked, or its clock is wrong."""


class ClockCheck:
    def __init__(self, log: KafkaLog) -> None:
        self._log = log
        self._wall_clock_offset: float | None = None  # from the monotonic clock, at the last comparison

    def check_clock(self) -> None:
        """Compare with the broker's clock on the first call, and whenever the local clock has jumped."""
        offset = time.time() - time.monotonic()
        if self._wall_clock_offset is None or abs(offset - self._wall_clock_offset) > 1:
            error = abs(self._log.get_broker_time() - clock.now())
            if error > MAX_CLOCK_ERROR:
                raise GatekeeperDisabledError(
                    f"this machine's clock differs from the broker's by {error // SECOND:,} s; expected at most"
                    f" {MAX_CLOCK_ERROR // SECOND} s. Set the clock."
                )
            self._wall_clock_offset = offset
