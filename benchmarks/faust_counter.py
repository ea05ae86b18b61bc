"""A plain Faust agent that only counts. `python -m benchmarks.faust_counter BOOTSTRAP TOPIC COUNT` prints its rate."""

import asyncio
import os
import sys
import tempfile
import time
from typing import Any

import faust


async def main(bootstrap: str, topic: str, count: int, directory: str) -> None:
    settings = {"web_enabled": False, "topic_allow_declare": False, "topic_disable_leader": True, "datadir": directory}
    app = faust.App(topic, broker=f"kafka://{bootstrap}", value_serializer="raw", **settings)

    @app.agent(app.topic(topic))
    async def count_messages(stream: Any) -> None:
        received_count, start = 0, 0.0
        async for _ in stream:
            received_count, start = received_count + 1, start or time.perf_counter()
            if received_count == count:
                os.write(1, str(count / (time.perf_counter() - start)).encode())
                os._exit(0)

    await app.start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), tempfile.mkdtemp()))
