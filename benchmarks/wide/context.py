"""The context of a probe. Its methods create new data on each call, so that a probe that writes can be repeated."""

import json
import random
import secrets
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import ledger
from benchmarks.environment import AGENT, ZONE, build_command
from benchmarks.workload import RATIONALE
from ledger.extension import Capability, Exposure, Toolbox

if TYPE_CHECKING:
    from ledger.admin import Admin

SPARE_ZONE = "G1.U1.P1.Z2"


class BuiltLedger(NamedTuple):
    """A ledger that has been filled, with the `ids` that probes refer to.

    `first` and `recent` are evidence at the start and the end of the log, and of the dependency chain if there is one.
    `early` and `late` are decisions on the hot resource, and `late` cites `recent`. `tool` is a tool's name.
    """

    shape: str
    size: int
    home: Path
    ids: dict[str, str]


class ProbeContext(ExitStack):
    def __init__(self, built_ledger: BuiltLedger, directory: Path, service: Any = None) -> None:
        super().__init__()
        self.built_ledger, self.directory, self.service = built_ledger, directory, service

    def __getitem__(self, name: str) -> Any:
        """Return the value of the placeholder `name` in a probe's template."""
        constants = {"zone": ZONE, "spare_zone": SPARE_ZONE, "directory": self.directory, **self.built_ledger.ids}
        factories: dict[str, Callable[[], object]] = {
            "root_key": lambda: self.client.root_key,
            "bootstrap": lambda: (self.client.home.kafka or {})["bootstrap.servers"],
            "rate": lambda: self.audit_rate,
            "name": self.generate_name,
            "number": self.generate_number,
            "file": self.generate_path,
            "note": self.record_evidence,
            "subject": self.create_subject,
            "held": self.create_held_decision,
            "unsettled": self.create_unsettled_decision,
            "alert": self.create_alert,
            "member": self.create_agent,
            "new_tool": self.create_tool,
            "checkpoint": self.write_checkpoint,
            "proof": self.write_proof,
            "traces": self.write_traces,
            "export": self.write_export,
        }
        return constants[name] if name in constants else factories[name]()

    @cached_property
    def client(self) -> ledger.Book:
        return self.enter_context(ledger.connect(self.built_ledger.home))

    @cached_property
    def agent(self) -> ledger.Agent:
        return self.client.agent(AGENT)

    @cached_property
    def reviewer(self) -> ledger.Approver:
        return self.client.approver("reviewer")

    @cached_property
    def admin(self) -> Admin:
        return self.client.admin()

    @cached_property
    def toolbox(self) -> Toolbox:
        """Its model returns the code for the capability that `create_capability` returned last."""
        return self.enter_context(Toolbox(self.client, AGENT, model=lambda _: self._tool_code))

    def generate_name(self) -> str:
        return f"n{secrets.token_hex(6)}"

    def generate_number(self) -> int:
        return 100 + secrets.randbelow(10**8)

    @property
    def audit_rate(self) -> float:
        """Constant within a run and new for each run, because an audit at a new rate starts from the first event."""
        return random.Random(self.directory.name).uniform(1e-4, 2e-4)

    def generate_path(self) -> Path:
        return self.directory / self.generate_name()

    def record_evidence(self) -> str:
        return self.agent.record(RATIONALE, input={"order": 17}).id

    def create_subject(self) -> str:
        self.agent.record(RATIONALE, input={"order": 17}, subject=(subject := self.generate_name()))
        return subject

    def propose_refund(self, **options: Any) -> ledger.Decision:
        task = f"refund/{self.generate_name()}"
        return self.agent.propose("refund", rationale=RATIONALE, input={"order": 17}, task=task, **options)

    def create_held_decision(self) -> str:
        return self.propose_refund(risk=0.9).id

    def create_unsettled_decision(self) -> str:
        with suppress(TimeoutError), (decision := self.propose_refund()).execute():
            raise TimeoutError
        return decision.id

    def create_alert(self) -> str:
        decision = self.create_unsettled_decision()
        return next(alert.id for alert in reversed(self.client.alerts(ZONE)) if decision in alert.events)

    def create_agent(self) -> str:
        self.admin.add_agent(coordinate := f"{ZONE}.A{self.generate_number()}")
        return coordinate

    def create_capability(self) -> Capability:
        name, number = self.generate_name(), {"type": "integer"}
        self._tool_code = f"```\ndef {name}(n):\n    return n * n\n```"
        interface = {
            "input_schema": {"type": "object", "properties": {"n": number}, "required": ["n"]},
            "output_schema": number,
            "examples": [{"input": {"n": n}, "output": n * n} for n in (3, 4, -5)],
        }
        return Capability(
            name, f"Square {name}", interface, exposure=Exposure(scope=0, irreversibility=0, sensitivity=0)
        )

    def create_tool(self) -> str:
        return self.toolbox.synthesize(self.create_capability()).name

    def write_checkpoint(self) -> Path:
        return self._write_command_output("checkpoint", ZONE)

    def write_proof(self) -> Path:
        return self._write_command_output("prove", self["first"])

    def write_traces(self) -> Path:
        """Write 100 spans, each the parent of the next."""
        trace_id, ids = secrets.token_hex(16), [secrets.token_hex(8) for _ in range(100)]
        spans = [
            {"trace_id": trace_id, "span_id": id, "parent_span_id": parent, "name": "chat", "start_time": 17 * 10**17}
            for id, parent in zip(ids, [None, *ids], strict=False)
        ]
        (path := self.generate_path()).write_text(json.dumps(spans))
        return path

    def write_export(self) -> Path:
        """Export the ledger, unless the `export` probe or an earlier call already has."""
        if not (path := self.directory / "export.avro").exists():
            subprocess.run(build_command(self.client, "export", str(path)), check=True, capture_output=True)
        return path

    def _write_command_output(self, *arguments: str) -> Path:
        path = self.generate_path()
        path.write_bytes(subprocess.check_output(build_command(self.client, *arguments)))
        return path
