"""Threads, sockets and locks do not survive `fork`, so a child process creates its own."""

import ctypes
import os
import threading
from collections.abc import Callable
from weakref import WeakSet


class PerProcess[T]:
    """A value that each process creates on first use."""

    def __init__(self, factory: Callable[[], T]) -> None:
        self._factory = factory
        self._lock = threading.Lock()
        self.value: T | None = None
        _instances.add(self)

    def get(self) -> T:
        if self.value is None:
            with self._lock:
                if self.value is None:
                    self.value = self._factory()
        return self.value

    def pop(self) -> T | None:
        """Remove and return the value, if it exists, so that the caller can close it."""
        with self._lock:
            value, self.value = self.value, None
        return value


_instances: WeakSet[PerProcess] = WeakSet()  # type: ignore[type-arg]


def _reset_instances_in_child() -> None:
    for instance in _instances:
        instance._lock = threading.Lock()
        # Never freed, not even at exit: a Kafka client's destructor would join threads that only the parent has.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(instance.pop()))


os.register_at_fork(after_in_child=_reset_instances_in_child)
