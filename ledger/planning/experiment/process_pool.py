"""Pool processes that are reused across trials. Each runs one job at a time: a generator that receives messages."""

import multiprocessing
import signal
from collections.abc import Callable, Generator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from ledger.errors import Unavailable

Job = Callable[..., Generator[Any, Any, Any]]


class PoolProcess:
    def __init__(self) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["ledger.planning.experiment.trial"])
        self._pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=_serve_jobs, args=(child_pipe,), daemon=True)
        self._process.start()
        child_pipe.close()

    def start_job(self, job: Job, *arguments: object) -> Any:
        """Start a job in the process, and return what it first yields."""
        return self._send_and_receive(job, arguments)

    def send_message(self, message: object) -> Any:
        """Resume the job, and return what it next yields or returns."""
        return self._send_and_receive(None, message)

    def close(self) -> None:
        self._pipe.close()
        self._process.join()

    def _send_and_receive(self, job: Job | None, message: object) -> Any:
        try:
            self._pipe.send((job, message))
            reply = self._pipe.recv()
        except EOFError, ConnectionError:
            raise Unavailable(f"the agent in process {self._process.pid} died") from None
        if isinstance(reply, Exception):
            raise reply
        return reply


def _serve_jobs(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops this process by closing the pipe
    with suppress(EOFError, ConnectionError):
        while True:
            job, message = pipe.recv()
            if job:
                generator, message = job(*message), None
            try:
                reply = generator.send(message)
            except StopIteration as stop:
                reply = stop.value
            except Exception as error:
                reply = error
            pipe.send(reply)
