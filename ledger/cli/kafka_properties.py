"""Reads a Java client's `.properties` file as librdkafka settings. Errors name lines and keys, and never values."""

import re
from pathlib import Path

from ledger.cli.files import read_file_prefix
from ledger.errors import InvalidInput

SETTING_NAME = re.compile(r"[a-z_]+(\.[a-z0-9_]+)*")

_MAX_FILE_BYTES = 2**20
_JAAS_OPTION = re.compile(r"""\b(username|password)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;]+))""")
_QUOTED = re.compile(r""""(.*)"|'(.*)'|“(.*)”""", re.DOTALL)
_PEM_BLOCK = re.compile(r"(-----BEGIN [A-Z0-9 ]+-----)([A-Za-z0-9+/=\s]+)(-----END [A-Z0-9 ]+-----)")
_JKS_MAGIC = b"\xfe\xed\xfe\xed"
# Settings of another service, of another application, or of Java's client alone. None affects the broker connection.
_IGNORED = re.compile(
    r"(schema\.registry|basic\.auth|bearer\.auth|confluent\.monitoring|specific\.avro|ksql)\..*"
    r"|(key|value)\.((de)?serializer|subject\.name\.strategy)|auto\.register\.schemas|use\.latest\.version"
    r"|(application|group|group\.instance|transactional)\.id|partition\.assignment\.strategy|partitioner\.class"
    r"|interceptor\.classes|metric\.reporters|buffer\.memory|max\.(block\.ms|poll\.records|request\.size)"
    r"|default\.api\.timeout\.ms|(send|receive)\.buffer\.bytes|fetch\.max\.wait\.ms|ssl\.(protocol|enabled\.protocols)"
)
_RENAMED = {
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
}


def read_properties(file: str) -> dict[str, str]:
    """Return the librdkafka settings that `file` amounts to. Unknown keys are kept, for librdkafka to name.

    Raises:
        InvalidInput: A line is malformed or ambiguous, or a setting has no equivalent in librdkafka.
    """
    settings = {_RENAMED.get(key, key): value for key, value in _parse_properties(file).items()}
    _translate_login(settings)
    _translate_truststore(settings)
    _translate_keystore(settings)
    for key in settings.keys() & _RENAMED.values():  # a continued line loses the line breaks that OpenSSL requires
        settings[key] = _PEM_BLOCK.sub(
            lambda block: "\n".join(["", block[1], *block[2].split(), block[3], ""]), settings[key]
        )
    if settings.get("ssl.endpoint.identification.algorithm") == "":
        settings["ssl.endpoint.identification.algorithm"] = "none"
    return settings


def _parse_properties(file: str) -> dict[str, str]:
    import javaproperties

    data = read_file_prefix(Path(file), _MAX_FILE_BYTES)
    if len(data) > _MAX_FILE_BYTES:
        raise InvalidInput(f"{file} is larger than the limit of 1 MiB")
    settings, line = {}, 1
    try:
        for element in javaproperties.parse(data.decode("utf-8-sig")):
            if isinstance(element, javaproperties.KeyValue) and not _IGNORED.fullmatch(element.key):
                if not SETTING_NAME.fullmatch(element.key) or not re.match(r"\s*[\w.]+\s*[=:]", element.source):
                    raise InvalidInput(f"{file}, line {line}: write a setting as key=value")
                settings[element.key] = _unquote_value(element.key, element.value.strip(), f"{file}, line {line}")
            line += len(element.source.splitlines())
    except UnicodeDecodeError:
        raise InvalidInput(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except javaproperties.InvalidUEscapeError:
        raise InvalidInput(f"{file}, line {line}: write a backslash as \\\\") from None
    return settings


def _unquote_value(key: str, value: str, location: str) -> str:
    if not (quoted := _QUOTED.fullmatch(value)):
        return value
    if key.endswith(("password", "secret")):
        raise InvalidInput(
            f"{location}: {key} is in quotation marks, which this format makes part of the value."
            " Remove them, or pass the setting with -X if they belong to it."
        )
    return quoted[quoted.lastindex or 0]


def _translate_login(settings: dict[str, str]) -> None:
    if settings.get("sasl.mechanism") == "AWS_MSK_IAM":
        raise InvalidInput("librdkafka has no sasl.mechanism AWS_MSK_IAM; use SCRAM or a client certificate")
    if (jaas := settings.pop("sasl.jaas.config", None)) is not None:
        login = {
            f"sasl.{name}": re.sub(r"\\(.)", r"\1", double) or single or bare
            for name, double, single, bare in _JAAS_OPTION.findall(jaas)
        }
        if len(login) != 2:
            raise InvalidInput("sasl.jaas.config has no username and password; use librdkafka's sasl.* settings")
        settings |= login


def _translate_truststore(settings: dict[str, str]) -> None:
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    store_type, password = settings.pop("ssl.truststore.type", ""), settings.pop("ssl.truststore.password", "")
    if not (location := settings.pop("ssl.truststore.location", None)):
        return
    if store_type.upper() == "PEM":
        settings["ssl.ca.location"] = location
        return
    try:  # Java's keytool writes PKCS#12 by default, even to a file named .jks
        store = pkcs12.load_pkcs12(
            read_file_prefix(Path(location).expanduser(), _MAX_FILE_BYTES), password.encode() or None
        )
    except (InvalidInput, OSError, ValueError) as error:
        raise InvalidInput(
            f"ssl.truststore.location is not a PKCS#12 file that ssl.truststore.password opens ({error});"
            " if it is JKS, export it as PEM, and name that in ssl.ca.location"
        ) from None
    entries = [store.cert, *store.additional_certs]
    settings["ssl.ca.pem"] = "".join(each.certificate.public_bytes(Encoding.PEM).decode() for each in entries if each)
    if not settings["ssl.ca.pem"]:  # librdkafka would trust the system's authorities instead
        raise InvalidInput("ssl.truststore.location holds no certificate")


def _translate_keystore(settings: dict[str, str]) -> None:
    store_type = settings.pop("ssl.keystore.type", "")
    if not (location := settings.get("ssl.keystore.location")):
        return
    if store_type.upper() == "PEM":
        settings["ssl.certificate.location"] = settings["ssl.key.location"] = settings.pop("ssl.keystore.location")
    elif read_file_prefix(Path(location).expanduser(), len(_JKS_MAGIC)).startswith(_JKS_MAGIC):
        raise InvalidInput(
            "ssl.keystore.location is a JKS file; convert it with `keytool -importkeystore -deststoretype PKCS12`"
        )
