"""Probes for the command line. Each runs a process, so its time includes Python's start-up."""

import shlex
import subprocess
import sys
from contextlib import closing
from functools import partial

from benchmarks.environment import run_server
from benchmarks.wide.context import ProbeContext
from benchmarks.wide.probe import Action, Interface, Probe
from benchmarks.wide.shapes import HOT_RESOURCE
from ledger.monitor.monitor import Monitor

# Each `--resume` or `--json` line resumes from the state that the previous line saved, so it should replay no events.
_REPLAY_COMMANDS = """
doctor --rebuild-index
verify
verify --resume
witness --state {directory}/witness --name witness.example
witness --state {directory}/witness --name witness.example --json
export {directory}/export.avro
verify {export}
--home {file} restore {export} --root {root_key}
doctor --deep
audit run --as reviewer --rate {rate}
audit run --as reviewer --rate {rate} --json
zone set {zone} --strength 0.8 --what-if
erase --subject {subject}
"""
_OTHER_COMMANDS = f"""
zone list
zone show {{zone}}
agent list
approver list
key list
key acls agent --scope {{zone}}
approvals
approvals --unsettled
timeline --last 20
timeline --first 20
timeline --after {{recent}} --first 20
timeline --resource {HOT_RESOURCE} --last 20
timeline --resource {HOT_RESOURCE} --kind change
timeline --task refund/early
timeline --decision {{early}}
timeline --agent tuner --kind evidence
timeline --kind loss
timeline --until 2020-01-01
show {{first}}
show {{early}}
show {{late}}
dependents {{recent}}
metrics
alerts
checkpoint {{zone}}
prove {{first}}
prove {{late}}
prove --since {{checkpoint}}
verify {{proof}}
audit invalidated
plan G1.U1.P1
calibrate
partition G1.U1.P1 --zones 2
tools list
tools search square
tools show {{tool}}
tools stats
webhook list
doctor
erase --status
console --link
approve {{held}} --as reviewer
reject {{held}} --as reviewer
settle {{unsettled}} --as reviewer --happened
alerts --acknowledge {{alert}} --as reviewer
audit judge {{note}} invalid --as reviewer --rationale Wrong
reliability --zone {{zone}} --threshold 0.5
tools rollback {{new_tool}} --as reviewer --rationale Wrong
ingest {{traces}} --zone {{zone}}
erase {{note}}
erase --expired
agent add {{zone}}.A{{number}}
approver add {{name}} --scope G1
key grant auditor {{name}} --scope G1
key rotate {{member}}
key revoke {{member}}
tune grant {{name}} --scope G1 --min-strength 0.1 --max-strength 0.9
tune run --as tuner --windows 1
zone add G1.U1.P1.Z{{number}}
zone set {{spare_zone}} --owns spare/* --owns {{name}}/* --allow-weaker-policy
zone reset-clock {{zone}} --rationale Drill
hook setup --zone {{zone}} --checkout {{directory}}
"""
_KAFKA_COMMAND = "--home {file} join --root {root_key} --kafka {bootstrap} --no-passphrase"

_COMMANDS_WITHOUT_LEDGER = ("policy check", "policy starter", "tools validate", "kafka up", "kafka down")
_KEY_FILE_COMMANDS = ("key new", "key passphrase", "key switch")
UNPROBED = {
    **dict.fromkeys(_COMMANDS_WITHOUT_LEDGER, "opens no ledger"),
    **dict.fromkeys(("init", "demo", "experiment"), "makes a new ledger"),
    **dict.fromkeys(_KEY_FILE_COMMANDS, "changes a key's file; `key list` reads the same grants"),
    **dict.fromkeys(("webhook add", "webhook enable", "webhook remove", "webhook test"), "uses only webhooks.db"),
    "webhook run": "runs until stopped, on the reads of `alerts` and `approvals`",
    "zone record-loss": "would permanently mark a reused ledger",
    "zone confirm-final": "writes one row for each zone",
    "upgrade": "writes one event to each older zone, and a benchmark's ledger has none",
    "tools deprecate": "sends the request of `tools rollback`",
    "tools revise": "sends the answer of `reject`",
    "mcp": "is timed among the adapters",
}


def run_command(context: ProbeContext, *arguments: str, input: str = "") -> None:
    process = subprocess.run(
        _build_arguments(context, *arguments), input=input, text=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    is_pending = (
        process.returncode == 1 and "--status" in arguments and not process.stderr
    )  # Kafka has not compacted yet
    if process.returncode and not is_pending:
        raise RuntimeError(f"exit {process.returncode}: {process.stderr.strip()}")


def _build_arguments(context: ProbeContext, *arguments: str) -> list[str]:
    return [sys.executable, "-m", "ledger", "--home", str(context.built_ledger.home), *arguments]


def _make_command_probe(template: str, *, is_replay: bool = False, store: str | None = None) -> Probe:
    def prepare_action(context: ProbeContext) -> Action:
        if template.startswith("doctor") and context.client.home.kafka:  # it fails unless a processor is running
            context.enter_context(run_server(context.client, "--processors"))
        return partial(run_command, context, *(word.format_map(context) for word in shlex.split(template)))

    return Probe(template.removeprefix("--home {file} "), prepare_action, is_replay, store)


def _prepare_first_metrics(context: ProbeContext) -> Action:
    with closing(Monitor(context.client.home)) as monitor:
        monitor.index.delete_files()
    return partial(run_command, context, "metrics")


def _make_server_probe(line: str, store: str | None = None) -> Probe:
    """The probe times a server from its start until it prints its first line."""

    def prepare_action(context: ProbeContext) -> Action:
        def start_server() -> None:
            server = subprocess.Popen(
                _build_arguments(context, *line.split()), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            context.enter_context(server)
            context.callback(server.terminate)
            if not (server.stdout and server.stdout.readline()):
                raise RuntimeError(f"`ledger {line}` exited before it was ready")

        return start_server

    return Probe(line, prepare_action, store=store)


INTERFACE = Interface(
    "cli",
    [
        *(_make_command_probe(template, is_replay=True) for template in _REPLAY_COMMANDS.strip().splitlines()),
        Probe("metrics, the reducers' first build", _prepare_first_metrics, is_replay=True),
        *map(_make_command_probe, _OTHER_COMMANDS.strip().splitlines()),
        _make_command_probe(_KAFKA_COMMAND, store="kafka"),
        _make_server_probe("console --port 0"),
        _make_server_probe("serve --gatekeeper", "kafka"),
    ],
    UNPROBED,
)
