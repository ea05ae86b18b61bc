"""Record live OpenTelemetry spans as evidence, in a temporary ledger."""

import tempfile

from opentelemetry.sdk.trace import TracerProvider

import ledger
from ledger.adapters.traces import importer
from ledger.adapters.traces.exporter import LedgerSpanProcessor

with tempfile.TemporaryDirectory() as home, ledger.create(home, passphrases=False) as client:
    client.admin().add_zone("G1.U1.P1.Z1")
    provider = TracerProvider()
    provider.add_span_processor(LedgerSpanProcessor(importer(client, "G1.U1.P1.Z1")))
    tracer = provider.get_tracer("support")

    with tracer.start_as_current_span("invoke_agent support"):
        tracer.start_span("execute_tool refund", attributes={"gen_ai.tool.call.arguments": '{"order": 17}'}).end()
    provider.shutdown()

    for entry in client.timeline(kinds=["evidence"]):
        row = entry.row()
        print(row["rationale"], client.show(row["id"]).input.value["arguments"])
    print("verifies:", client.verify().ok)
