"""The system clock and new ids, which the deterministic core must receive as inputs."""

import os
import time

import uuid_utils

os.register_at_fork(after_in_child=uuid_utils.reseed_rng)  # or parent and child would generate the same ids


def now() -> int:
    """Return the Unix time in microseconds."""
    return time.time_ns() // 1000


def generate_id() -> bytes:
    return uuid_utils.uuid7().bytes
