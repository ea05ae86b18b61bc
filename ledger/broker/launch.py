"""The configuration files, JVM options and readiness check that the Docker and Java launchers share."""

import json
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ledger.broker.settings import DATA_DIRECTORY
from ledger.errors import Unavailable

KAFKA_VERSION = "4.3.1"
MAIN_CLASS = "kafka.Kafka"
PROPERTIES_FILE = "server.properties"
START_TIMEOUT = 120.0
STOP_TIMEOUT = 30

_LOGGING_FILE = "log4j2.properties"
_LOGGING_CONFIG = """\
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %m (%c)%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
logger.ready.name=kafka.server.KafkaRaftServer
logger.ready.level=INFO
"""
# Logged once the node accepts clients. Unlike a probe, reading it needs no credentials.
READY_LOG_MESSAGE = "Kafka Server started"

JVM_OPTIONS = (
    "-Xms256m",
    "-Xmx768m",
    # The C1 compiler and the serial collector start fastest, and use the fewest cores.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    f"-Dlog4j2.configurationFile={_LOGGING_FILE}",
)


def write_config_files(directory: Path, settings: Mapping[str, str]) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Java reads properties as Latin-1, with the same escapes as a JSON string.
    lines = (f"{name}={json.dumps(value)[1:-1]}\n" for name, value in settings.items())
    (directory / PROPERTIES_FILE).write_text("".join(lines))
    (directory / _LOGGING_FILE).write_text(_LOGGING_CONFIG)


def format_storage(directory: Path, java: Sequence[str], cluster_id: str) -> None:
    """Prepare the data directory, the first time only."""
    if not (directory / DATA_DIRECTORY / "meta.properties").exists():
        command = [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "-c", PROPERTIES_FILE]
        run_command(command, "prepare Kafka's data directory", directory)


def run_command(command: Sequence[str], purpose: str, directory: Path | None = None) -> str:
    """Return the output of `command`. On failure, raise Unavailable with a message that names `purpose`."""
    try:
        process = subprocess.run(
            command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise Unavailable(f"Could not {purpose}: {error}") from error
    output = process.stdout + process.stderr
    if process.returncode:
        raise Unavailable(f"Could not {purpose}:\n{_get_last_lines(output)}")
    return output


def wait_until_ready(is_running: Callable[[], bool], read_log: Callable[[], str], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while is_running():
        if READY_LOG_MESSAGE in read_log():
            return
        if time.monotonic() > deadline:
            raise Unavailable(
                f"Kafka was not ready after {timeout:g} seconds. Its log ends:\n{_get_last_lines(read_log())}"
            )
        time.sleep(0.1)
    raise Unavailable(f"Kafka stopped while starting. Its log ends:\n{_get_last_lines(read_log())}")


def _get_last_lines(output: str) -> str:
    # Skip stack frames, which would displace the error messages.
    return "\n".join([line for line in output.splitlines() if not line.startswith("\t")][-12:])
