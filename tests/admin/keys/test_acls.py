"""Every role on a broker with TLS and SASL, with exactly the ACLs that `ledger key acls` prints."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
from confluent_kafka import admin as kafka_admin

import ledger
from ledger.admin import acls
from ledger.core.crypto.keys import derive_ledger_id, format_key
from ledger.signing.keyring import PrivateKey
from tests.admin.keys.support import run_cli_checked
from tests.backends.kafka.support import count_folded_records
from tests.support.harness import A1, ZONE, GatekeeperThread, run_cli, wait_until
from tests.support.paths import PROJECT_DIRECTORY

OTHER_GALAXY_ZONE = "G2.U1.P1.Z1"
RESOURCE_DESCRIPTIONS = {
    "ledger": "every topic of the ledger",
    "galaxy": "every topic of the galaxies in its scope",
    "zones": "the logs and payloads of the zones in its scope",
    "logs": "the logs of the zones in its scope",
    "questions": "the questions of the galaxies in its scope",
    "groups": "the ledger's consumer groups",
}


def create_acls(broker, role, rules):
    client = kafka_admin.AdminClient(broker.get_client_settings("admin"))
    bindings = [
        kafka_admin.AclBinding(
            rule.resource, rule.name, rule.pattern, f"User:{role}", "*",
            re.sub("(?<=.)(?=[A-Z])", "_", operation), "allow",
        )
        for rule in rules
        for operation in rule.operations
    ]  # fmt: skip
    for creation in client.create_acls(bindings).values():
        creation.result()
    match_all = ("any", None, "any", None, None, "any", "any")
    wait_until(lambda: set(bindings) <= set(client.describe_acls(kafka_admin.AclBindingFilter(*match_all)).result()))


def render_acl_table():
    rows = [
        f"| {role} | {', '.join(operations)} | {RESOURCE_DESCRIPTIONS[resource_set]} |"
        for role, requirements in acls.OPERATIONS_BY_ROLE.items()
        for resource_set, operations in requirements.items()
    ]
    rows.append("| every role | Describe | the group `ledger.<ledger id>.readers`, which readers name but never join |")
    return "\n".join(["| Role | Operations | On |", "| --- | --- | --- |", *rows])


def test_manual_acl_table_matches_required_acls():
    assert render_acl_table() in (PROJECT_DIRECTORY / "docs" / "kafka.md").read_text()


@pytest.mark.timeout(300)
def test_each_role_works_with_its_acls_and_agent_cannot_read_another_galaxy(secure_broker, tmp_path):
    root, operator_home = PrivateKey(), tmp_path / "operator"
    create_acls(secure_broker, "operator", acls.build_acls(derive_ledger_id(root.public_key), "operator"))
    with ExitStack() as stack:
        client = stack.enter_context(
            ledger.create(
                operator_home, kafka=secure_broker.get_client_settings("operator"), root=root, passphrases=False
            )
        )
        operator = client.admin(signer=root)
        for zone in (ZONE, OTHER_GALAXY_ZONE):
            operator.add_zone(zone)

        def join_as_role(role, name, *scope, granter=None):
            home, options = tmp_path / role, [argument for each in scope for argument in ("--scope", each)]
            rows = map(json.loads, run_cli_checked(operator_home, "key", "acls", role, *options, "--json").splitlines())
            create_acls(secure_broker, role, [acls.Acl(*(row[field] for field in acls.Acl._fields)) for row in rows])
            settings = [
                argument
                for pair in secure_broker.get_client_settings(role).items()
                for argument in ("-X", "=".join(pair))
            ]
            run_cli_checked(home, "join", "--root", format_key(root.public_key), "--no-passphrase", *settings)
            public_key = run_cli_checked(home, "key", "new", name)
            if scope:
                (granter or operator).grant_role(role, name, scope, public_key=public_key)
            else:
                operator.rotate_key(name, public_key=public_key)
            return stack.enter_context(ledger.connect(home))

        processor_home = join_as_role("processor", "processor").home.path
        command, environment = [sys.executable, "-m", "streams"], os.environ | {"LEDGER_HOME": str(processor_home)}
        processor = stack.enter_context(subprocess.Popen(command, env=environment))
        stack.callback(processor.kill)
        gatekeeper = GatekeeperThread(join_as_role("gatekeeper", "gatekeeper").home)
        gatekeeper.start()
        gatekeeper.ready_event.wait()
        stack.callback(gatekeeper.stop)
        enroller = join_as_role("enroller", "fleet", "G1").admin(key="fleet")
        agent_client = join_as_role("agent", A1, ZONE, granter=enroller)
        approver, auditor = join_as_role("approver", "reviewer", ZONE), join_as_role("auditor", "audit", ZONE)

        for number in range(20):  # enough records that the agent queries the gatekeeper instead of folding
            agent_client.agent(A1).record("Edited", writes={"doc": number})
        wait_until(lambda: gatekeeper.server.query_service.galaxies == {"G1", "G2"})
        assert (agent_client.agent(A1).version("doc"), count_folded_records(agent_client)) == ("19", 0)

        refund = agent_client.agent(A1).propose("refund", rationale="Paid twice", input=17, risk=0.9)
        assert [each.input for each in approver.approvals()] == [17]
        run_cli_checked(approver.home.path, "approve", refund.id, "--as", "reviewer")
        with refund.execute(timeout=30) as run:
            run.output = "done"
        auditor.approver("audit").judge(refund.id, "sound", "Checked")
        assert auditor.verify().ok
        operator.erase_event(refund.id)
        assert run_cli(operator_home, "erase", "--wait", "--timeout", 0).stderr == ""

        operator.add_agent(f"{OTHER_GALAXY_ZONE}.A1")
        client.agent(f"{OTHER_GALAXY_ZONE}.A1").record("Private", input="to galaxy 2")
        log = agent_client.connection.replica.log
        for denied_operation in (
            lambda: list(agent_client.timeline(zone=OTHER_GALAXY_ZONE)),
            lambda: list(log.read(OTHER_GALAXY_ZONE)),
            lambda: list(log.read_bundles(OTHER_GALAXY_ZONE)),
            lambda: list(log.read("G0.U0.P0.Z0")),
            lambda: log.append("G1.U0.P0.Z0", [b"junk"]),
            lambda: log.get_producer().send(log.get_topic_name("G1", "answers"), b"junk"),
        ):
            with pytest.raises(ledger.Misconfigured, match="ACLs deny this client access to"):
                denied_operation()

        timeline_topic = log.get_topic_name("G1", "timeline")
        wait_until(
            lambda: processor.poll() is not None or list(log.reader.get().read(timeline_topic)), timeout_seconds=120
        )
        assert processor.poll() is None
