"""Finds Java, and fetches Kafka's jars with Maven once for each user."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from ledger.broker.launch import KAFKA_VERSION, run_command
from ledger.errors import Unavailable

_MIN_JAVA_VERSION = 17
_LOG4J_VERSION = "2.25.3"
_ARTIFACTS = (
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    # Kafka's artifacts include no logging backend.
    ("org.apache.logging.log4j", "log4j-slf4j-impl", _LOG4J_VERSION),
    ("org.apache.logging.log4j", "log4j-core", _LOG4J_VERSION),
    ("org.apache.logging.log4j", "log4j-1.2-api", _LOG4J_VERSION),
)
_INSTALL_HINT = (
    f"To run a local Kafka, install and start Docker, or install Java {_MIN_JAVA_VERSION} or later and Maven."
)


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    if not java:
        raise Unavailable(f"Java was not found. {_INSTALL_HINT}")
    try:
        version = re.search(r'version "((\d+)[^"]*)"', run_command([java, "-version"], "run Java"))
    except Unavailable as error:  # macOS has a `java` even when Java is not installed.
        raise Unavailable(f"{error}\n{_INSTALL_HINT}") from error
    if version and int(version[2]) < _MIN_JAVA_VERSION:
        raise Unavailable(f"Java {version[1]} is too old. {_INSTALL_HINT}")
    return java


def get_classpath(report: Callable[[str], None] = lambda _: None) -> str:
    """Return the classpath of Kafka's jars, and download them if they are not cached."""
    cache = user_cache_path("evidence-ledger", appauthor=False, ensure_exists=True)
    jar_directory = cache / f"kafka-{KAFKA_VERSION}"
    with FileLock(cache / "kafka.lock"):
        if not jar_directory.exists():
            _download_jars(jar_directory, report)
    return str(jar_directory / "*")


def _download_jars(jar_directory: Path, report: Callable[[str], None]) -> None:
    maven = shutil.which("mvn")
    if not maven:
        raise Unavailable(f"Maven was not found. {_INSTALL_HINT}")
    report(f"Downloading Apache Kafka {KAFKA_VERSION} with Maven (45 MB, the first time only)")
    # Only a finished download gets the final name, so an interrupted one is never used.
    partial = jar_directory.with_name(f"{jar_directory.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    (partial / "pom.xml").write_text(_build_pom())
    options = ["--batch-mode", "--quiet", "--strict-checksums", "-DincludeScope=runtime", "-DoutputDirectory=jars"]
    run_command([maven, *options, "dependency:copy-dependencies"], "download Kafka with Maven", partial)
    (partial / "jars").rename(jar_directory)
    shutil.rmtree(partial)


def _build_pom() -> str:
    def format_coordinates(group: str, artifact: str, version: str) -> str:
        return f"<groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"

    dependencies = "".join(f"<dependency>{format_coordinates(*artifact)}</dependency>" for artifact in _ARTIFACTS)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{format_coordinates('ledger', 'broker', '1')}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
