import datetime
import ipaddress
from dataclasses import dataclass
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ledger.admin.acls import OPERATIONS_BY_ROLE
from ledger.broker import Node, build_node_settings, find_free_ports
from ledger.broker.ports import LOOPBACK


@dataclass
class SecureBroker:
    """A dedicated broker with TLS and SASL, whose files tests can search. Each role has a user, with no ACLs yet."""

    directory: Path
    port: int

    def get_client_settings(self, user):
        return {
            "bootstrap.servers": f"{LOOPBACK}:{self.port}",
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.directory / "ca.pem"),
            "sasl.mechanism": "PLAIN",
            "sasl.username": user,
            "sasl.password": f"{user}-password",
        }


@pytest.fixture(scope="session")
def secure_broker(tmp_path_factory):
    directory, (port, controller_port) = tmp_path_factory.mktemp("guarded"), find_free_ports(2)
    key, certificate = _make_self_signed_certificate()
    (directory / "ca.pem").write_text(certificate)
    users = " ".join(f'user_{user}="{user}-password"' for user in ("admin", *OPERATIONS_BY_ROLE))
    login_module = (
        'org.apache.kafka.common.security.plain.PlainLoginModule required username="admin" password="admin-password"'
    )
    security = {
        "listener.security.protocol.map": "CLIENT:SASL_SSL,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "listener.name.client.plain.sasl.jaas.config": f"{login_module} {users};",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": key,
        "ssl.keystore.certificate.chain": certificate,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.certificates": certificate,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:ANONYMOUS",  # the second is the node itself, on its controller port
    }
    node = Node(directory / "node", build_node_settings(1, port, {1: controller_port}, security))
    try:
        node.start()
        node.wait_until_ready()
        yield SecureBroker(directory, port)
    finally:
        node.kill()


def _make_self_signed_certificate():
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=broker"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private_pem.decode(), certificate.public_bytes(pem).decode()
