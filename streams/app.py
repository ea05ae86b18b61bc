"""The Faust app that runs the processor's agent.

Its Kafka transport is disabled. Records arrive through librdkafka, as in every other process of the ledger, so that
one set of TLS, SASL and compression settings serves them all. Faust's `confluent://` transport takes no credentials.
"""

import faust


class App(faust.App):
    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc,valid-type]
        enable_kafka = False
        enable_web = False

    async def on_first_start(self) -> None:
        """Create no data directory: all state is in the home's index."""

    async def on_started(self) -> None:
        """Open the channels. Faust would do so after a rebalance and table recovery, and this app has neither."""
        self.flow_control.resume()
