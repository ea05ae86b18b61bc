"""Brokers whose defaults or policies conflict with the ledger's topic settings."""

import json

import pytest
from confluent_kafka.admin import NewTopic

import ledger
from ledger.admin import doctor
from ledger.backends.kafka.topics import TopicAdmin
from tests.support.harness import ZONE, Harness, run_cli, wait_until
from tests.support.sdk import assert_verifies, execute_decision, get_log, reconnect_client

MSK_SERVERLESS = r"(cleanup\.policy|max\.message\.bytes|message\.timestamp\.type|retention\.(ms|bytes))=.*"
CONFLUENT_CLOUD = (
    rf"{MSK_SERVERLESS}|(min\.compaction\.lag\.ms|min\.insync\.replicas|segment\.bytes)=.*"
    r"|(max\.compaction\.lag\.ms|segment\.ms)=\d{8,}"
)


@pytest.fixture(autouse=True)
def short_processor_timeout(monkeypatch):
    monkeypatch.setattr("ledger.backends.kafka.diagnostics.PROCESSOR_TIMEOUT_SECONDS", 0)


def get_topic_findings(harness):
    return [each for each in doctor.run_checks(harness.client.home) if each.check == "topics" and each.status != "ok"]


def delete_topic(harness, *parts):
    topics, topic = get_log(harness).topics.get(), get_log(harness).get_topic_name(*parts)
    topics.admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in topics.list_topics())
    reconnect_client(harness)
    return topic


def test_only_repair_creates_missing_payload_topic(custom_kafka):
    harness = custom_kafka
    topic = delete_topic(harness, ZONE, "payloads")
    with pytest.raises(ledger.NotFound):
        harness.first_agent.record("refused", input=1)
    (finding,) = get_topic_findings(harness)
    assert "has no topic" in finding.detail
    assert topic not in get_log(harness).topics.get().list_topics()

    assert topic in doctor.repair_ledger(harness.admin)
    assert get_topic_findings(harness) == []
    assert "kept" in run_cli(harness.home, "show", harness.first_agent.record("accepted", input="kept").id).output


def test_repair_does_not_create_missing_log_topic(custom_kafka):
    custom_kafka.gatekeeper.stop()
    topic = delete_topic(custom_kafka, ZONE)
    assert run_cli(custom_kafka.home, "doctor", "--repair").exit_code == 1
    assert topic not in get_log(custom_kafka).topics.get().list_topics()


def test_payload_topic_with_broker_defaults_is_refused_until_repaired(custom_kafka):
    harness = custom_kafka
    topic = delete_topic(harness, ZONE, "payloads")
    topics = get_log(harness).topics.get()
    topics.admin.create_topics([NewTopic(topic, 1)])[topic].result()
    wait_until(lambda: topic in topics.list_topics())
    with pytest.raises(ledger.Misconfigured, match=r"cleanup\.policy is delete"):
        harness.first_agent.record("would expire in a week", input=1)
    assert doctor.repair_ledger(harness.admin) == [topic]
    wait_until(lambda: not get_topic_findings(harness))
    harness.first_agent.record("accepted", input=1)


@pytest.mark.parametrize("inherits_lag", [False, True])
def test_erasure_finishes_despite_minimum_compaction_lag(custom_kafka, inherits_lag):
    harness, log = custom_kafka, get_log(custom_kafka)
    if inherits_lag:  # as on a topic that was created without the setting
        topics, topic = log.topics.get(), log.get_topic_name(ZONE, "payloads")
        topics.alter_setting(topic, "min.compaction.lag.ms", "3600000")
        wait_until(lambda: topics.get_settings(topic)["min.compaction.lag.ms"] == "3600000")
    run_cli(harness.home, "erase", harness.first_agent.record("personal", input="secret").id)
    result = run_cli(harness.home, "erase", "--wait")
    assert result.exit_code == 0, result.output
    assert list(log.list_unpurged_keys(ZONE)) == []


@pytest.mark.parametrize("allowed", [MSK_SERVERLESS, CONFLUENT_CLOUD], ids=["msk_serverless", "confluent_cloud"])
def test_service_that_forbids_optional_settings_is_usable(custom_broker, tmp_path, allowed):
    custom_broker.allow_settings(allowed)
    with Harness(tmp_path / "home", custom_broker.addresses["CLIENT"]) as harness:
        execute_decision(harness.first_agent.propose("work", rationale="Due", input="kept"))
        assert_verifies(harness)
        assert {each.status for each in get_topic_findings(harness)} == {"warning"}
        assert doctor.repair_ledger(harness.admin) == []
        run_cli(harness.home, "erase", harness.first_agent.record("personal", input="secret").id)
        assert "cannot lower max.compaction.lag.ms" in run_cli(harness.home, "erase", "--wait").stderr


def test_service_that_limits_retention_is_refused_with_every_cause(custom_broker, tmp_path):
    custom_broker.allow_settings(r"(?!retention\.(ms|bytes)=-1).*")
    result = run_cli(tmp_path / "home", "init", "--no-passphrase", "--kafka", custom_broker.addresses["CLIENT"])
    assert result.exit_code == 1
    for cause in ("retention.ms is 604800000 and must be -1", "retention.bytes is", "policy forbids retention.ms"):
        assert cause in result.stderr
    assert not (tmp_path / "home" / "ledger.json").exists()


@pytest.mark.parametrize(
    ("omitted", "added", "cause"),
    [
        ("min.insync.replicas flush.messages unclean.leader.election.enable", {"write.caching": "false"}, None),
        ("min.insync.replicas flush.messages", {"write.caching": "true"}, "write.caching is true and must be false"),
        ("flush.messages", {}, "flush.messages is not reported"),
        ("retention.ms", {}, "retention.ms is not reported"),
    ],
    ids=["redpanda", "redpanda_with_write_caching", "unknown_durability", "unknown_retention"],
)
def test_broker_that_omits_settings_is_accepted_only_if_known_durable(
    omitted, added, cause, bootstrap, tmp_path, monkeypatch
):
    def get_settings(topics, topic, get_all=TopicAdmin.get_settings):
        return {name: value for name, value in get_all(topics, topic).items() if name not in omitted.split()} | added

    monkeypatch.setattr(TopicAdmin, "get_settings", get_settings)
    result = run_cli(tmp_path / "home", "init", "--no-passphrase", "--kafka", bootstrap, "--json")
    if cause:
        assert result.exit_code == 1
        assert cause in result.output
    else:
        assert json.loads(result.stdout)["kafka"] == bootstrap
