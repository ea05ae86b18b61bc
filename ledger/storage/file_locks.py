"""File locks with a timeout. They block in the kernel's queue, whereas SQLite's busy handler sleeps and polls."""

import fcntl
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait


def acquire_lock(descriptor: int, timeout_seconds: float, get_progress: Callable[[], object]) -> None:
    """Lock `descriptor`. Raises TimeoutError if `get_progress()` stays the same for `timeout_seconds`."""
    acquired: Future[None] = Future()
    duplicate = os.dup(descriptor)  # it shares the lock, and stays open if the caller times out
    try:
        threading.Thread(target=_acquire_blocking, args=(duplicate, acquired), name="ledger-lock", daemon=True).start()
    except RuntimeError:  # Python is exiting, and starts no more threads
        _acquire_blocking(duplicate, acquired)
    try:
        progress = get_progress()
        while not wait([acquired], timeout_seconds).done and progress != (progress := get_progress()):
            pass
    finally:
        is_cancelled = acquired.cancel()
    if is_cancelled:
        raise TimeoutError
    acquired.result()


def release_lock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a thread or a forked child has a copy
    os.close(descriptor)


def _acquire_blocking(descriptor: int, acquired: Future[None]) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if acquired.set_running_or_notify_cancel():
            acquired.set_result(None)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    except OSError as error:
        if acquired.set_running_or_notify_cancel():
            acquired.set_exception(error)
    finally:
        os.close(descriptor)
