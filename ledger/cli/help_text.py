"""The table of commands, and the text of `ledger --help`. This module has no imports, so that it loads quickly."""

# section → command → (module, summary). The command is the module's attribute of the same name.
COMMANDS: dict[str, dict[str, tuple[str, str]]] = {
    "Set up": {
        "demo": ("demo", "Watch agents collide, and the ledger stop them."),
        "init": ("init", "Create a ledger."),
        "join": ("keys", "Create a home on another host for a ledger on Kafka."),
        "zone": ("zones", "Add, list and change zones."),
        "policy": ("policy", "Print a starter policy file, or check one."),
        "agent": ("principals", "Add and list agents."),
        "approver": ("principals", "Add and list approvers."),
        "key": ("keys", "Create, grant, rotate and revoke keys."),
    },
    "Decide": {
        "approvals": ("approvals", "List the decisions that wait for a person."),
        "approve": ("approvals", "Approve a decision, for one run."),
        "reject": ("approvals", "Reject a decision."),
        "settle": ("approvals", "Record whether a decision with an unknown outcome took effect."),
    },
    "Inspect": {
        "console": ("console", "Open the web console."),
        "timeline": ("timeline", "List events in causal order, or search them."),
        "show": ("timeline", "Show one event or decision, and why it was allowed."),
        "dependents": ("timeline", "List what depends on an event."),
        "metrics": ("monitoring", "Show conflict, evidence and completion rates."),
        "alerts": ("monitoring", "List or follow alerts."),
    },
    "Audit": {
        "verify": ("verify", "Check every signature, and derive every verdict again."),
        "audit": ("audit", "Sample outputs for empty evidence, or add a finding."),
        "export": ("archive", "Write the ledger to one file that verifies offline."),
        "restore": ("archive", "Create a ledger from an export, on either store."),
        "checkpoint": ("proofs", "Print a zone's signed checkpoint."),
        "prove": ("proofs", "Prove one event, or that the log has only grown."),
        "witness": ("witness", "Cosign checkpoints that extend those seen before."),
        "erase": ("erase", "Destroy the inputs and outputs of an event or a subject."),
    },
    "Connect": {
        "mcp": ("mcp", "Gate the tool calls of an MCP server."),
        "hook": ("hook", "Gate coding agents that share a checkout."),
        "ingest": ("ingest", "Import OpenTelemetry traces as evidence."),
    },
    "Improve": {
        "plan": ("plan", "Estimate the number of zones and the gate strength."),
        "calibrate": ("calibrate", "Tune each zone's gate strength from its log."),
        "partition": ("partition", "Propose zone boundaries that cut contention."),
        "tune": ("tune", "Tune strengths and boundaries unattended, with a limited key."),
        "experiment": ("experiment", "Run simulated agents with and without gates and zones."),
        "tools": ("tools", "Validate, find and roll back synthesized tools."),
        "reliability": ("reliability", "Measure how well a verifier detects correct outputs."),
    },
    "Operate": {
        "serve": ("serve", "Run the gatekeeper and stream processors on Kafka."),
        "webhook": ("webhook", "Send alerts and pending approvals to other systems."),
        "kafka": ("kafka", "Start or stop a local broker."),
        "upgrade": ("upgrade", "Move every zone to the newest format and rules."),
        "doctor": ("doctor", "Check the store, keys, clock and index."),
    },
}

_USAGE = """\
Usage: ledger [OPTIONS] COMMAND [ARGS]...

  A signed, replayable ledger for AI agents that work in parallel.

Options:
  --home DIR     The ledger's home.
                 [default: $LEDGER_HOME, else the nearest .ledger]
  --version      Show the version and exit.
  -h, --help     Show this message and exit."""


def format_help() -> str:
    lines = [_USAGE]
    for title, section in COMMANDS.items():
        lines += ["", f"{title}:", *(f"  {name:11}  {summary}" for name, (_, summary) in section.items())]
    return "\n".join(lines)
