"""A program on the embedded store does not import Kafka's libraries."""

import subprocess
import sys

from tests.support.harness import A1

PROGRAM = f"""
import sys, ledger
with ledger.connect(sys.argv[1]) as client:
    client.agent({A1!r}).propose("work", rationale="Due").cancel()
    client.alerts(follow=True).close()
    assert client.metrics() and client.verify().ok
print([name for name in sys.modules if "kafka" in name])
"""


def test_embedded_program_imports_no_kafka_module(embedded):
    result = subprocess.run([sys.executable, "-c", PROGRAM, embedded.home], check=True, capture_output=True, text=True)
    assert result.stdout == "[]\n"
