"""Settings that `ledger init` accepts work for every process, and those that it refuses are named."""

from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ledger
from ledger import monitor
from ledger.cli.kafka_settings import parse_kafka_options
from tests.backends.kafka.conftest import PASSWORD
from tests.monitor.processes import SERVE_ARGUMENTS, start_process
from tests.monitor.workloads import poll_items
from tests.support.harness import run_cli

CONFLUENT_TEMPLATE = """\
# Required connection configs for Kafka producer, consumer, and admin
bootstrap.servers={LOGIN}
security.protocol=SASL_SSL
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\
    username='ledger' password='{password}';
sasl.mechanism=PLAIN
client.dns.lookup=use_all_dns_ips
session.timeout.ms=45000
acks=all
key.serializer=org.apache.kafka.common.serialization.StringSerializer
group.id=another-application
transactional.id=another-application
schema.registry.url=https://registry.invalid
basic.auth.credentials.source=USER_INFO
basic.auth.user.info=key:secret
ssl.truststore.location=truststore.p12
ssl.truststore.password={password}
"""
CONFIGURATIONS = {
    "java_template": CONFLUENT_TEMPLATE,
    "protocol_in_address_and_quotes": """
        bootstrap.servers="SASL_SSL://{LOGIN}"
        ssl.ca.location='ca.pem'
        sasl.mechanisms="PLAIN"
        sasl.username="ledger"
        sasl.password={password}
    """,
    "pkcs12_keystore_and_ca_directory": """
        bootstrap.servers={MUTUAL}
        security.protocol=SSL
        ssl.ca.location=authorities
        ssl.keystore.location=node.p12
        ssl.keystore.password={password}
    """,
    "inline_pem_with_encrypted_key": """
        bootstrap.servers={MUTUAL}
        security.protocol=SSL
        ssl.truststore.type=PEM
        ssl.truststore.certificates={ca}
        ssl.keystore.type=PEM
        ssl.keystore.certificate.chain={certificate}
        ssl.keystore.key={key}
        ssl.key.password={password}
    """,
    "hostname_check_off": """
        bootstrap.servers={MISNAMED}
        security.protocol=SSL
        ssl.ca.location=ca.pem
        ssl.endpoint.identification.algorithm=
    """,
}


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_settings_accepted_by_init_work_for_gatekeeper_and_processor(name, custom_broker, tmp_path, monkeypatch):
    files = {"ca": "ca.pem", "certificate": "node.pem", "key": "encrypted.key"}
    inline = {
        key: " \\\n".join((custom_broker.directory / file).read_text().splitlines()) for key, file in files.items()
    }
    file = tmp_path / "client.properties"
    file.write_text(CONFIGURATIONS[name].format(password=PASSWORD, **custom_broker.addresses, **inline))
    with ExitStack() as harness:
        harness.home = tmp_path / "home"
        with monkeypatch.context() as patch:
            patch.chdir(custom_broker.directory)
            result = run_cli(harness.home, "init", "--no-passphrase", "--kafka-config", file)
        assert result.exit_code == 0, result.output
        start_process(harness, *SERVE_ARGUMENTS)
        with ledger.connect(harness.home) as client, monitor.open_live_timeline(client.home) as feed:
            assert poll_items(feed, 1)[0].entry.position == 0


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        (f'sasl.password="{PASSWORD}"', "line 2: sasl.password is in quotation marks"),
        ("bootstrap.servers=SSL://{address}\nsecurity.protocol=PLAINTEXT", "security.protocol is not SSL"),
        ("bootstrap.servers=https://{address}", "may start with"),
        ("ssl.keystore.location=keystore.jks", "keytool -importkeystore"),
        ("sasl.mechanism=AWS_MSK_IAM", "AWS_MSK_IAM"),
        ("max.in.flight.requests.per.connection=10", "max.in.flight"),
        ("fetch.max.bytes=1000", "fetch.max.bytes"),
    ],
)
def test_init_error_names_invalid_setting(properties, cause, bootstrap, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "keystore.jks").write_bytes(b"\xfe\xed\xfe\xed\0\0\0\2")
    (tmp_path / "file").write_text(f"bootstrap.servers={bootstrap}\n{properties.format(address=bootstrap)}\n")
    result = run_cli(tmp_path / "home", "init", "--no-passphrase", "--kafka-config", "file")
    assert result.exit_code == 2
    assert cause in result.stderr
    assert PASSWORD not in result.output
    assert not (tmp_path / "home").exists()


KEYS = ["sasl.jaas.config", "sasl.password", "ssl.keystore.key", "ssl.truststore.location", "bootstrap.servers", "acks"]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.tuples(st.sampled_from(KEYS) | st.text(), st.text() | st.text("\"'\\u0 =~\n"))))
def test_any_properties_file_is_read_or_refused(tmp_path_factory, pairs):
    file = tmp_path_factory.getbasetemp() / "generated.properties"
    file.write_text("".join(f"{key}={value}\n" for key, value in pairs))
    try:
        result = parse_kafka_options("localhost:1", str(file), [])
    except ledger.InvalidInput:
        return
    assert result["bootstrap.servers"] == "localhost:1"
