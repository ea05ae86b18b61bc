"""Using, upgrading and verifying a home that commit 8159147 wrote."""

import json
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import patch

import pytest

import ledger
from ledger.adapters.gate import ToolCall, ToolGate
from ledger.admin.event_writer import AdminEventWriter
from ledger.audit.restore import restore
from ledger.audit.verify import verify_ledger
from ledger.backends.kafka.log import KafkaLog
from ledger.core.format.events import RulesUpgrade
from ledger.core.format.ids import format_id
from ledger.core.format.records import Writer, encode_event, open_record
from ledger.core.rules import RULES_VERSION
from ledger.errors import Misconfigured, Unavailable
from ledger.monitor.history import build_live_entries
from ledger.monitor.messages import MessageSigner, decode_timeline
from ledger.storage import clock
from tests.core.simulator import LEDGER, A, Simulator, get_key
from tests.support.harness import A1, A2, ZONE, GatekeeperThread, run_cli
from tests.support.paths import PROJECT_DIRECTORY

ARCHIVE = PROJECT_DIRECTORY / "tests" / "fixtures" / "open_ledger.v1.tar.gz"

ZONES = ["G0.U0.P0.Z0", "G1.U0.P0.Z0", "G1.U1.P0.Z0", ZONE]


@pytest.fixture
def release_files(tmp_path, monkeypatch):
    """The extracted archive, with the clock set back to the time at which it was written."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    manifest = json.loads((tmp_path / "manifest.json").read_bytes())
    get_time, offset = clock.now, manifest["time"] - clock.now()
    monkeypatch.setattr(clock, "now", lambda: get_time() + offset)
    monkeypatch.setattr(KafkaLog, "get_broker_time", lambda _: clock.now())
    return SimpleNamespace(directory=tmp_path, home=tmp_path / "home", **manifest)


@pytest.fixture
def embedded_client(release_files):
    with ledger.connect(release_files.home) as client:
        yield client


@pytest.fixture
def kafka_client(release_files, bootstrap):
    """The ledger id is fixed, so the topics are deleted afterwards for the next run."""
    export, directory = release_files.directory / "export.avro", release_files.directory / "restored"
    home, _ = restore(export, directory, kafka=bootstrap, keys=release_files.home, final=True)
    gatekeeper = GatekeeperThread(home)
    gatekeeper.start()
    gatekeeper.ready_event.wait()
    try:
        with ledger.connect(directory) as client:
            yield client
    finally:
        gatekeeper.stop()
        delete_topics(bootstrap, home.ledger_id.hex())


@pytest.fixture(params=["embedded", "kafka"])
def client(request):
    return request.getfixturevalue(f"{request.param}_client")


def delete_topics(bootstrap, ledger_id):
    from confluent_kafka.admin import AdminClient

    admin = AdminClient({"bootstrap.servers": bootstrap})
    for future in admin.delete_topics([each for each in admin.list_topics().topics if ledger_id in each]).values():
        future.result()


def get_versions(client):
    replica = client.connection.replica
    with replica.index.open_transaction():
        return {name: replica.sync_zone(name).head.rules_version for name in replica.list_zones()}


def assert_verifies(client):
    report = verify_ledger(client.home)
    assert report.problems == []
    assert [zone.discarded for zone in report.zones.values() if zone.discarded] == []


def assert_refused(reason, function, *arguments, **options):
    with pytest.raises(ledger.Refused) as refusal:
        function(*arguments, **options)
    assert refusal.value.reason == reason
    return refusal.value


def call_tool(agent, name, **arguments):
    with ToolGate(agent).permit(ToolCall(name, arguments, clock.generate_id().hex(), "chat")) as run:
        run.output = "done"


def assert_guards_hold(client, decisions):
    agent = client.agent(A1)
    states = {"completed": "completed", "held": "approval_required", "approved": "approved", "running": "executed"}
    assert {name: agent.decision(decisions[name]).state for name in states} == states
    for name in (*states, "unsettled"):
        assert_refused("duplicate_task", client.agent(A2).propose, "ship", rationale="Again", task=f"ship/{name}")
    assert_refused("duplicate_task", agent.gated("refund", task="refund/{order}")(lambda order: "paid"), 17)
    assert_refused("already_executed", agent.gated("credit", key="{order}")(lambda order: "paid"), 18.0)
    assert_refused("unknown_outcome", call_tool, agent, "send_email", to="billing")
    assert_refused("stale_read", call_tool, agent, "update_order", order=5)
    refusal = assert_refused("awaiting_approval", call_tool, agent, "transfer", amount=40.0)
    assert refusal.decision == decisions["held_call"]


def finish_open_decisions(client, decisions):
    agent, reviewer = client.agent(A1), client.approver("reviewer")
    reviewer.approve(decisions["held"])
    reviewer.approve(decisions["held_call"])
    for name in ("held", "approved"):
        with agent.decision(decisions[name]).execute() as run:
            assert run.input == {"parcel": name}
    call_tool(agent, "transfer", amount=40.0)
    assert agent.decision(decisions["held_call"]).state == "completed"
    reviewer.settle(decisions["unsettled"], happened=False)
    assert agent.propose("ship", rationale="Again", task="ship/unsettled").state == "approved"


def assert_files_verify(release_files, home):
    for name in ("export.avro", "decision.tlog-proof"):
        result = run_cli(home, "verify", release_files.directory / name, "--root", release_files.root)
        assert result.exit_code == 0, result.output
    result = run_cli(home, "verify", "--checkpoint", release_files.directory / "first.checkpoint")
    assert result.exit_code == 0, result.output


def test_witness_accepts_the_stored_consistency_proof_and_growth_across_the_upgrade(release_files):
    log_key = run_cli(release_files.home, "checkpoint", ZONE, "--key").stdout.strip()
    witness = [
        "witness",
        "--state",
        release_files.directory / "witness",
        "--name",
        "witness.example",
        "--log-key",
        log_key,
    ]
    for name in ("first.checkpoint", "growth.proof"):
        result = run_cli(release_files.home, *witness, release_files.directory / name)
        assert result.exit_code == 0, result.output
    assert run_cli(release_files.home, "upgrade").exit_code == 0
    cosigned, proof = (
        release_files.directory / "witness" / "cosigned" / f"{ZONE}.checkpoint",
        release_files.directory / "later.proof",
    )
    before = cosigned.read_bytes()
    proof.write_bytes(run_cli(release_files.home, "prove", "--since", cosigned).stdout_bytes)
    assert run_cli(release_files.home, *witness, proof).exit_code == 0
    assert cosigned.read_bytes() != before


def test_upgrade_keeps_decisions_and_guards_while_clients_run(release_files, client):
    agent, writer = client.agent(A1), client.agent(A2)
    writer.record("Changed the order", writes=["order/5"])
    assert_guards_hold(client, release_files.decisions)
    assert_verifies(client)
    assert_files_verify(release_files, client.home.path)
    buffered = agent.record("Buffered before the refusal", wait=False)
    with pytest.raises(Misconfigured, match=f"zone {ZONE} is at version 1; run `ledger upgrade`"):
        agent.propose("ship", rationale="Ready", conversation="chat")

    recorded_ids, stop = [buffered.id], threading.Event()

    def write_until_stopped():
        while not stop.is_set():
            recorded_ids.append((decision := writer.propose("ping", rationale="Concurrent")).id)
            with decision.execute():
                pass

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write_until_stopped)
        try:
            with ledger.connect(client.home.path) as operator:
                assert operator.admin().upgrade() == [(name, 1, RULES_VERSION) for name in ZONES]
            grouped = [agent.propose("ship", rationale="Ready", conversation=name) for name in ("a", "a", "b")]
        finally:
            stop.set()
        writing.result()

    events = {format_id(entry.event.id): entry.event for entry in client.timeline()}
    assert events.keys() >= set(recorded_ids)
    first, second, third = (events[each.id].conversation for each in grouped)
    assert first == second != third
    assert_guards_hold(client, release_files.decisions)
    finish_open_decisions(client, release_files.decisions)
    assert_verifies(client)
    assert_files_verify(release_files, client.home.path)


def test_zone_that_is_not_upgraded_works_and_holds_only_version_1(release_files, embedded_client):
    finish_open_decisions(embedded_client, release_files.decisions)
    embedded_client.admin().add_zone("G2.U1.P1.Z1")
    assert set(get_versions(embedded_client).values()) == {1}
    log = embedded_client.connection.replica.log
    assert {open_record(record).version for name in log.list_zones() for _, record in log.read(name)} == {1}
    assert_verifies(embedded_client)


def test_proofs_and_export_verify_after_the_upgrade(release_files):
    with ledger.connect(release_files.home) as client:
        client.admin().upgrade()
        new_id = client.agent(A1).propose("ship", rationale="Ready", conversation="chat").id
    assert run_cli(release_files.home, "export", release_files.directory / "upgraded").exit_code == 0
    for event_id in (new_id, release_files.decisions["completed"]):
        (release_files.directory / event_id).write_bytes(run_cli(release_files.home, "prove", event_id).stdout_bytes)
    for name in ("upgraded", new_id, release_files.decisions["completed"]):
        result = run_cli(release_files.home, "verify", release_files.directory / name, "--root", release_files.root)
        assert result.exit_code == 0, result.output


def test_command_finishes_an_interrupted_upgrade(release_files):
    write = AdminEventWriter.write

    def fail_in_working_zone(writer, name, events):
        if name == ZONE:
            raise Unavailable("the store is down")
        write(writer, name, events)

    with patch.object(AdminEventWriter, "write", fail_in_working_zone):
        assert run_cli(release_files.home, "upgrade").exit_code == 1
    diagnosis = run_cli(release_files.home, "doctor")
    assert (diagnosis.exit_code, "ledger upgrade" in " ".join(diagnosis.output.split())) == (0, True)
    assert json.loads(run_cli(release_files.home, "upgrade", "--json").stdout) == {
        "version": RULES_VERSION,
        "zones": [
            {"zone": name, "previous_version": 1 if name == ZONE else RULES_VERSION, "version": RULES_VERSION}
            for name in ZONES
        ],
    }
    assert run_cli(release_files.home, "upgrade").stdout == f"Every zone is at version {RULES_VERSION}.\n"
    assert "ledger upgrade" not in " ".join(run_cli(release_files.home, "doctor").output.split())


def test_zone_opened_before_an_upgrade_and_listed_after_it_is_upgraded(embedded_client):
    admin = embedded_client.admin()
    with patch("ledger.admin.zones.copy_keys", side_effect=Unavailable("down")), pytest.raises(Unavailable):
        admin.add_zone("G1.U1.P1.Z2")
    admin.upgrade()
    admin.add_zone("G1.U1.P1.Z2")
    assert set(get_versions(embedded_client).values()) == {RULES_VERSION}


def test_new_ledger_starts_at_the_newest_version_and_is_opened_in_the_first_format(embedded):
    assert get_versions(embedded.client) == dict.fromkeys(ZONES, RULES_VERSION)
    log = embedded.client.connection.replica.log
    assert [open_record(next(log.read(name))[1]).version for name in ZONES] == [1] * len(ZONES)


def test_later_version_stops_readers_without_a_report_of_tampering(embedded):
    home, log = embedded.client.home, embedded.client.connection.replica.log
    writer = Writer(home.ledger_id, ZONE, home.keyring.load_key("root"), clock.generate_id())
    upgrade = encode_event(RulesUpgrade(id=clock.generate_id(), rules=RULES_VERSION + 1))
    log.append(ZONE, [writer.sign_batch([upgrade], clock.now()).record, b"\xc3\x01" + bytes(200)])
    result = run_cli(embedded.home, "verify")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "upgrade evidence-ledger" in result.stderr
    with pytest.raises(Misconfigured, match="upgrade evidence-ledger"):
        embedded.first_agent.propose("ship", rationale="Ready")


def test_timeline_messages_carry_events_of_every_version():
    sim = Simulator(version=1)
    sim.propose(A)
    sim.send_as_root(RulesUpgrade, rules=RULES_VERSION)
    sim.propose(A)
    sim.propose(A, conversation=bytes(32))
    sent = [each for step in sim.steps for each in build_live_entries(ZONE, step.span, step.batch.encoded, set())]
    (message,) = MessageSigner(LEDGER, get_key("processor")).encode_timeline(sent)
    assert decode_timeline(message, LEDGER, ZONE)[1] == sent
