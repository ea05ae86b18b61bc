import pytest

import ledger
from ledger.cli.kafka_settings import parse_kafka_options
from ledger.core.crypto.keys import format_key
from ledger.signing.keyring import Keyring, PrivateKey
from tests.cli.support import run_cli_json
from tests.support.harness import A1, ZONE, run_cli

Z2 = "G1.U1.P1.Z2"
SECRET = "Hunter2secret"


def test_new_ledger_accepts_proposals_and_rejects_second_init(tmp_path):
    home = tmp_path / "home"
    (created,) = run_cli_json(home, "init", "--no-passphrase")
    assert run_cli(home, "zone", "add", ZONE.lower()).exit_code == 0
    assert run_cli_json(home, "agent", "add", A1)[0]["agent"] == A1
    with ledger.connect(home) as client:
        assert client.root_key == created["root"]
        assert client.agent(A1).propose("act", rationale="To see").state == "approved"
    second_init = run_cli(home, "init", "--no-passphrase")
    assert second_init.exit_code == 2
    assert "already holds a ledger" in second_init.stderr


def test_init_on_kafka_keeps_its_settings_and_prints_no_secret(tmp_path, bootstrap):
    file = tmp_path / "client.properties"
    file.write_bytes(f"\ufeff# ours\r\nbootstrap.servers = {bootstrap}\r\nclient.id: a\r\n\r\n".encode())
    options = ["--kafka-config", file, "-X", "client.id=b", "-X", f"sasl.password={SECRET}"]
    result = run_cli(tmp_path / "home", "init", "--no-passphrase", *options)
    assert result.exit_code == 0, result.output
    assert SECRET not in result.output
    with ledger.connect(tmp_path / "home") as client:
        assert client.home.kafka == {"bootstrap.servers": bootstrap, "client.id": "b", "sasl.password": SECRET}


def test_java_settings_are_translated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "java").write_text(
        "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\\n"
        "  username='me' password=\"a;b=c\";\nssl.truststore.type=PEM\nssl.truststore.location=ca.pem\n"
    )
    assert parse_kafka_options("localhost:1", "java", []) == {
        "bootstrap.servers": "localhost:1",
        "sasl.username": "me",
        "sasl.password": "a;b=c",
        "ssl.ca.location": str(tmp_path / "ca.pem"),
    }


@pytest.mark.parametrize(
    ("options", "properties", "cause"),
    [
        (["-X", f"sasl.password {SECRET}"], "", "-X number 1"),
        (["-X", f"sasl.pasword={SECRET}"], "", "sasl.pasword"),
        ([], f"sasl.password=\n{SECRET}\n", "line 2"),
        ([], f"sasl.jaas.config=Module required token={SECRET};", "no username and password"),
        ([], "ssl.truststore.location=store.jks", "export it as PEM"),
        (["--kafka", f"me:{SECRET}@localhost:1"], "", "HOST:PORT"),
    ],
)
def test_invalid_kafka_setting_is_named_without_its_value(tmp_path, bootstrap, options, properties, cause):
    (tmp_path / "file").write_text(properties)
    result = run_cli(tmp_path / "home", "init", "--kafka", bootstrap, "--kafka-config", tmp_path / "file", *options)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert SECRET not in result.output
    assert not (tmp_path / "home").exists()


def test_zone_set_changes_only_given_settings_and_zone_show_round_trips(any_store_ledger, tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text("strength: 0.2\nrules:\n  - {action: refund, when: amount > 500, approvals: 1}\n")
    run_cli(
        any_store_ledger.home,
        "zone",
        "add",
        Z2,
        "--owns",
        "order/*",
        "--policy",
        file,
        "--strength",
        "0.9",
        "--observe",
    )
    run_cli(any_store_ledger.home, "zone", "set", Z2, "--enforce")
    (shown,) = run_cli_json(any_store_ledger.home, "zone", "show", Z2)
    assert (shown["owns"], shown["strength"], shown["observe"]) == (["order/*"], 0.9, False)
    assert shown["policy"]["rules"] == [{"action": "refund", "when": "amount > 500", "approvals": 1}]

    file.write_text(run_cli(any_store_ledger.home, "zone", "show", Z2).stdout)
    assert "policy changed" not in run_cli(any_store_ledger.home, "zone", "set", Z2, "--policy", file).stdout
    assert "policy changed" in run_cli(any_store_ledger.home, "zone", "set", ZONE, "--policy", file).stdout
    assert any_store_ledger.admin.get_policy(ZONE) == any_store_ledger.admin.get_policy(Z2)

    run_cli(any_store_ledger.home, "zone", "set", Z2, "--owns-nothing")
    listed = [
        (row["zone"], row["owns"], row["takes_the_rest"]) for row in run_cli_json(any_store_ledger.home, "zone", "list")
    ]
    assert listed == [(ZONE, [], True), (Z2, [], False)]


def test_public_key_from_another_host_is_granted_and_listed(embedded):
    key, coordinate = PrivateKey(), f"{ZONE}.A10"
    options = ["--public-key", format_key(key.public_key), "--zones", "G1.U1", "--name", "Desk", "--profile", "support"]
    (added,) = run_cli_json(embedded.home, "agent", "add", coordinate, *options)
    assert (added["scope"], added["name"], added["profile"]) == ([ZONE, "G1.U1"], "Desk", "support")
    assert run_cli_json(embedded.home, "agent", "list")[-1] == added
    assert not embedded.client.home.keyring.has_key(coordinate)
    assert embedded.client.agent(coordinate, signer=key).propose("act", rationale="To see").state == "approved"

    run_cli_json(embedded.home, "approver", "add", "lead", "--scope", "G1.U2")
    assert [row["approver"] for row in run_cli_json(embedded.home, "approver", "list")] == ["lead", "reviewer"]


def test_enroller_adds_agents_without_root_key(embedded):
    embedded.admin.grant_role("enroller", "fleet", ZONE, profile="worker")
    embedded.client.home.keyring.get_path("root").unlink()
    assert run_cli_json(embedded.home, "agent", "add", f"{ZONE}.A3", "--enroller", "fleet")[0]["profile"] == "worker"
    assert run_cli(embedded.home, "agent", "add", f"{ZONE}.A4", "--enroller", "fleet", "--zones", "G1").exit_code == 1


def test_loss_and_clock_reset_are_recorded(embedded):
    size = run_cli_json(embedded.home, "zone", "show", ZONE)[0]["events"]
    assert run_cli(embedded.home, "zone", "reset-clock", ZONE, "--rationale", "Ran ahead").exit_code == 0
    assert run_cli_json(embedded.home, "zone", "show", ZONE)[0]["events"] > size
    assert run_cli(embedded.home, "zone", "record-loss", ZONE, "--rationale", "Disk failed").exit_code == 0
    with embedded.client.current().open_view(ZONE) as zone:
        assert [loss.rationale for _, loss in zone.losses.items()] == ["Disk failed"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("zone add G1.U1", "is not a zone"),
        ("zone add G1.U0.P0.Z1", "reserved"),
        (f"zone add {ZONE}", "exists already"),
        (f"zone add {Z2} --strength nan", "from 0 to 1"),
        (f"zone add {Z2} --owns=", "owns"),
        (f"zone add {Z2} --policy absent.yaml", "cannot read"),
        (f"zone set {Z2} --observe", Z2),
        (f"zone set {ZONE}", "name something to change"),
        (f"zone reset-clock {Z2} --rationale x", Z2),
        (f"agent add {Z2}.A1", Z2),
        (f"agent add {ZONE}.A3 --zones G2", "galaxies"),
        (f"agent add {ZONE}.A3 --public-key 12", "not a public key"),
        (f"agent add {ZONE}.A3 --enroller nobody", "no enroller"),
        ("approver add a/b --scope G1", "cannot name"),
        ("approver add lead --scope everywhere", "not a coordinate pattern"),
    ],
)
def test_bad_arguments_are_refused_before_a_key_is_unlocked(embedded, monkeypatch, command, cause):
    monkeypatch.setattr(Keyring, "load_key", lambda *_: pytest.fail("a key was unlocked"))
    result = run_cli(embedded.home, *command.split())
    assert result.exit_code == 2
    assert cause in result.stderr


def test_root_key_has_passphrase_by_default(tmp_path):
    home, environment = tmp_path / "home", {"LEDGER_PASSPHRASE": "open up"}
    assert run_cli(home, "init", env=environment).exit_code == 0
    assert "needs a passphrase" in run_cli(home, "zone", "add", ZONE).stderr
    assert run_cli_json(home, "zone", "list") == []
    assert run_cli(home, "zone", "add", ZONE, env=environment).exit_code == 0


def test_kafka_down_needs_no_ledger(tmp_path):
    assert run_cli_json(tmp_path / "none", "kafka", "down", "--data", tmp_path / "broker")[0]["stopped"] is False
