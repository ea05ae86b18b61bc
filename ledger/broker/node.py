"""One Kafka node as a Java process that outlives its caller."""

import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from ledger.broker import jars, launch
from ledger.broker.settings import generate_cluster_id


class Node:
    """The node whose data is in `directory`. Any process can find and stop it; only `start` needs the settings.

    The nodes of a cluster share a `cluster_id`. Start them all before waiting for any: none is ready without a quorum.
    """

    def __init__(
        self, directory: Path, settings: Mapping[str, str] | None = None, *, cluster_id: str | None = None
    ) -> None:
        self.directory = directory.resolve()
        self.settings = dict(settings or {})
        self.cluster_id = cluster_id or generate_cluster_id()
        self.log_path = self.directory / "kafka.log"
        self._pid_file = self.directory / "kafka.pid"
        self._arguments = [launch.MAIN_CLASS, str(self.directory / launch.PROPERTIES_FILE)]

    @property
    def pid(self) -> int | None:
        process = self._find_process()
        return process.pid if process else None

    def is_running(self) -> bool:
        return self._find_process() is not None

    def start(self, report: Callable[[str], None] = lambda _: None) -> None:
        """Launch the node unless it is running, without waiting for it to be ready."""
        if self.is_running():
            return
        java = [jars.find_java(), *launch.JVM_OPTIONS, "-cp", jars.get_classpath(report)]
        report(f"Starting Apache Kafka {launch.KAFKA_VERSION} on Java")
        launch.write_config_files(self.directory, self.settings)
        launch.format_storage(self.directory, java, self.cluster_id)
        if self.log_path.exists():
            self.log_path.replace(self.log_path.with_suffix(".previous.log"))
        with self.log_path.open("wb") as log:
            child = subprocess.Popen(
                [*java, *self._arguments],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._pid_file.write_text(str(child.pid))
        # The command line, which identifies the process, may not be visible immediately.
        while child.poll() is None and not self.is_running():
            time.sleep(0.01)
        # Reap the child if it exits before this process does.
        threading.Thread(target=child.wait, daemon=True).start()

    def wait_until_ready(self, timeout: float = launch.START_TIMEOUT) -> None:
        """Return when the node accepts clients."""
        launch.wait_until_ready(self.is_running, lambda: self.log_path.read_text(errors="replace"), timeout)

    def stop(self, timeout: float = launch.STOP_TIMEOUT) -> bool:
        """Shut down cleanly, or by force after `timeout` seconds. Return False if the node was not running."""
        return self._stop_process(psutil.Process.terminate, timeout)

    def kill(self) -> bool:
        """Send SIGKILL. Return False if it was not running."""
        return self._stop_process(psutil.Process.kill, launch.STOP_TIMEOUT)

    def _stop_process(self, send_signal: Callable[[psutil.Process], None], timeout: float) -> bool:
        process = self._find_process()
        if process:
            with suppress(psutil.NoSuchProcess):
                send_signal(process)
                if not _wait_for_exit(process, timeout):
                    process.kill()
                    _wait_for_exit(process, launch.STOP_TIMEOUT)
        self._pid_file.unlink(missing_ok=True)
        return process is not None

    def _find_process(self) -> psutil.Process | None:
        try:
            process = psutil.Process(int(self._pid_file.read_text()))
            # Pids are reused, so check that the process runs Kafka with this directory's settings.
            return process if process.cmdline()[-2:] == self._arguments else None
        except FileNotFoundError, ValueError, psutil.Error:
            return None


def _wait_for_exit(process: psutil.Process, timeout: float) -> bool:
    # A zombie may never be reaped, so it counts as exited once its last thread has released the ports.
    deadline = time.monotonic() + timeout
    while process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
