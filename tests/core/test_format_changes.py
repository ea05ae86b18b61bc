"""Follows docs/contributing.md in a copy of the package, then runs this file there as a script."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.paths import PROJECT_DIRECTORY

# Each change is a list of (text that occurs once in the package, its replacement). "{}" stands for that text.
ADD_EVENT = [
    ("class Reference(", 'class Memo(Event, wire_name="Memo"):\n    subject: Id\n\n\n{}'),
    ("# In the order of the newest schema's union.", "from .base import Memo\n\n{}"),
    ('    Experience: ("agent",),\n', '{}    Memo: ("agent",),\n'),
    ("    events.Experience: tools.apply_experience,\n", "{}    events.Memo: None,\n"),
    ("    events.Tick: lambda", '    events.Memo: lambda e: "wrote a memo",\n{}'),
]
ADD_FIELDS = [
    ("    imported_from: Name | None\n", "{}    language: Name | None = None\n"),
    ("    lease: Count\n", "{}    write_count: Count = 0\n"),
    (
        "            lease=decision.lease if decision else 0,\n",
        "{}            write_count=len(decision.proposal.writes) if decision and head.rules_version >= 2 else 0,\n",
    ),
]
ADD_SYMBOL = [('EvidenceType = Literal["observation", "measurement", "assertion", "derivation"', '{}, "forecast"')]
ADD_SETTING = [
    ("    breaker: Breaker = Breaker()\n", "{}    max_writes: int | None = None\n"),
    ('"max_attempts": new.', '"max_writes": (new.max_writes or math.inf) > (old.max_writes or math.inf), {}'),
]
ADD_CHECK = [
    ('CheckName = Literal["authority", "conflict", "evidence", "quality"', '{}, "size"'),
    (
        "        check_quality(zone, decision, stage),\n",
        "{}        *([check_size(zone, decision)] if zone.head.rules_version >= 2 else []),\n",
    ),
    (
        "def check_quality(",
        "def check_size(zone, decision):\n"
        "    passed = zone.policy.max_writes is None or len(decision.proposal.writes) <= zone.policy.max_writes\n"
        '    return Check(name="size", passed=passed, reason="small_enough" if passed else "too_large")\n\n\n{}',
    ),
    ('    "no_minimum": "', '    "small_enough": "It is small enough.",\n    "too_large": "It writes too much.",\n{}'),
]
RENAME_CLASS = [
    ('class Tick(Event, wire_name="Tick")', 'class Heartbeat(Event, wire_name="Tick")'),
    ("class Fact(", "Tick = Heartbeat\n\n\n{}"),
]


def apply_changes(package, changes):
    for old, new in changes:
        (path,) = [each for each in package.rglob("*.py") if old in each.read_text(encoding="utf-8")]
        path.write_text(path.read_text(encoding="utf-8").replace(old, new.format(old), 1), encoding="utf-8")


def test_additions_work_in_version_2_and_leave_version_1_unchanged(tmp_path):
    for name in ("ledger", "schemas", "tests/core", "tests/fixtures", "tests/support"):
        shutil.copytree(PROJECT_DIRECTORY / name, tmp_path / name)
    for name in ("tests/__init__.py", "tests/derive_schema.py"):
        shutil.copy(PROJECT_DIRECTORY / name, tmp_path / name)
    (tmp_path / "ledger" / "schemas").symlink_to(tmp_path / "schemas")
    changes = [*ADD_EVENT, *ADD_FIELDS, *ADD_SYMBOL, *ADD_SETTING, *ADD_CHECK, *RENAME_CLASS]
    apply_changes(tmp_path / "ledger", changes)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    for module in ("tests.derive_schema", "tests.core.test_format_changes"):
        subprocess.run([sys.executable, "-m", module], cwd=tmp_path, env=environment, check=True)


def check_released_export():
    from ledger.audit.archive import verify_file
    from ledger.core.crypto.keys import parse_key

    fixtures = PROJECT_DIRECTORY / "tests" / "fixtures"
    pinned = json.loads((fixtures / "ledger.v1.json").read_bytes())
    report = verify_file(fixtures / "ledger.v1.avro", parse_key(pinned["roots"][0]))
    assert report.problems == []
    assert {name: [zone.size, zone.root.hex()] for name, zone in report.zones.items()} == pinned["zones"]


def check_additions():
    from ledger.admin.strictness import find_weaker_settings
    from ledger.audit.summaries import SUMMARIES
    from ledger.core.fold import fold_record
    from ledger.core.format import events as e
    from ledger.core.format.records import encode_event, open_record, require_version
    from ledger.core.policy import Policy
    from ledger.errors import Misconfigured
    from ledger.policy_file.schema import PolicyFile
    from tests.core.simulator import INPUT, ZONE, A, B, Simulator, get_reason, make_empty_zone

    assert SUMMARIES.keys() == e.KINDS.keys()
    assert e.KINDS[e.Tick] == "tick"
    assert find_weaker_settings(PolicyFile.model_validate({"max_writes": 1}).policy, Policy()) == ["max_writes"]

    sim = Simulator(version=1)
    additions = {
        "Memo": (A, sim.make_event(e.Memo, subject=bytes(16))),
        "Evidence.context.language": (A, sim.make_evidence(language="en")),
        "Evidence.type": (A, sim.make_evidence().model_copy(update={"type": "forecast"})),
        "PolicyChange.policy.max_writes": ("root", sim.make_event(e.PolicyChange, policy=Policy(max_writes=1))),
    }
    for feature, (signer, event) in additions.items():
        with pytest.raises(Misconfigured, match=f"^{feature} needs .*`ledger upgrade`"):
            require_version(ZONE, 1, [encode_event(event)])
        assert sim.send_events(signer, event).reason == "malformed"

    (pending,) = sim.send_events(
        B, sim.make_event(e.Proposal, action="act", input_hash=INPUT, writes=["a", "b"])
    ).verdicts
    sim.send_as_root(e.RulesUpgrade, rules=2)
    verdict = sim.propose(A, writes=["c", "d"])
    assert [(len(each.checks), each.write_count) for each in (pending.event, verdict)] == [(4, 0), (5, 2)]
    for signer, event in additions.values():
        assert open_record(sim.send_events(signer, event).batch.record).events == [event]
    assert get_reason(sim.propose(A, writes=["e", "f"])) == "too_large"

    sim.run_gatekeeper(seal=True)
    zone = make_empty_zone()
    assert not any(getattr(fold_record(zone, record), "problems", None) for record in sim.log)
    assert zone.head == sim.zone.head
    assert zone.head.verdicts_recorded == 3


if __name__ == "__main__":
    check_released_export()
    check_additions()
