"""The doctor's checks of the broker."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ledger.backends.diagnosis import REPAIR_REMEDY, Diagnosis, make_failure, make_warning
from ledger.backends.kafka.clients import SettingRejectedError
from ledger.backends.kafka.liveness import count_processed_zones
from ledger.backends.kafka.log import LOST_HEAD_REMEDY, KafkaLog
from ledger.backends.kafka.requirements import SettingViolation
from ledger.backends.kafka.server.membership import PEER_TIMEOUT_SECONDS
from ledger.backends.kafka.topics import HEARTBEATS, LOG_SETTINGS, PAYLOAD_SETTINGS, TopicAdmin
from ledger.core import coordinates
from ledger.core.format.fields import SECOND
from ledger.errors import LedgerError, Misconfigured, NotFound
from ledger.gatekeeper.pending_events import MAX_CLOCK_ERROR, is_overdue
from ledger.storage import clock
from ledger.storage.replica import Replica

GATEKEEPER_TIMEOUT_SECONDS = 5.0
PROCESSOR_TIMEOUT_SECONDS = 5.0


def check_broker(log: KafkaLog, directory: str) -> Iterator[Diagnosis]:
    try:
        if directory not in log.list_zones():
            remedy = "Check that ledger.json names the right cluster, and that ACLs let this client see the topic."
            yield make_failure("broker", f"the broker has no topic {log.get_topic_name(directory)}", remedy)
    except LedgerError as error:
        yield make_failure("broker", str(error), "Start the broker, or correct the Kafka settings in ledger.json.")


def check_topics(log: KafkaLog, zones: list[str]) -> Iterator[Diagnosis]:
    topics, logs = log.topics.get(), set(map(log.get_topic_name, zones))
    for topic, expected in _get_durable_topics(log, zones).items():
        try:
            violations = topics.list_violations(topic, expected)
        except NotFound as error:
            remedy = "Put the topic back from a backup, then run `ledger verify`."
            alternative = " With no backup, `ledger doctor --repair` creates it empty." * (topic not in logs)
            yield make_failure("topics", str(error), remedy + alternative)
            continue
        for violation in violations:
            detail = f"{topic}: {violation.description}"
            if _is_correctable(topics, topic, violation, violations):
                yield make_failure("topics", detail, f"{REPAIR_REMEDY} Then run `ledger verify`.")
            elif violation.only_delays_erasure:
                yield make_warning("topics", detail, "The service forbids that value, so allow longer for erasure.")
            else:
                yield make_failure(
                    "topics", detail, "No setting can correct that. Export, and restore to another broker."
                )
    for zone in zones:
        with suppress(NotFound):  # reported above
            if loss := log.describe_lost_head(zone):
                yield make_failure("topics", loss, LOST_HEAD_REMEDY)


def repair_topics(log: KafkaLog, zones: list[str]) -> list[str]:
    """Create missing topics other than logs, whose loss must stay visible, and correct unsafe settings.

    Returns:
        The topics that were created or changed.
    """
    topics, stored_zones = log.topics.get(), set(log.list_zones())
    zones = [zone for zone in zones if zone in stored_zones]
    repaired = topics.create_topics(
        {name: each for zone in zones for name, each in log.get_auxiliary_topics(zone).items()}
    )
    for topic, expected in _get_durable_topics(log, zones).items():
        violations = topics.list_violations(topic, expected)
        if correction := _merge_corrections(
            each for each in violations if _is_correctable(topics, topic, each, violations)
        ):
            topics.alter_settings(topic, correction)
            repaired.append(topic)
    return repaired


def _get_durable_topics(log: KafkaLog, zones: list[str]) -> dict[str, dict[str, str]]:
    payloads = {
        log.get_topic_name(zone, "payloads"): PAYLOAD_SETTINGS for zone in zones if not coordinates.is_directory(zone)
    }
    return {log.get_topic_name(zone): LOG_SETTINGS for zone in zones} | payloads


def _is_correctable(
    topics: TopicAdmin, topic: str, violation: SettingViolation, violations: list[SettingViolation]
) -> bool:
    """Whether the broker accepts the correction of `violation`, alone or with those of all `violations`."""
    if not violation.correction:
        return False
    for correction in (violation.correction, _merge_corrections(violations)):
        try:
            topics.alter_settings(topic, correction, validate_only=True)
        except SettingRejectedError:
            continue
        except Misconfigured:  # the ACLs deny this client what they allow an operator
            pass
        return True
    return False


def _merge_corrections(violations: Iterable[SettingViolation]) -> dict[str, str]:
    return {name: value for violation in violations for name, value in violation.correction.items()}


def check_gatekeeper(replica: Replica, names: list[str]) -> Iterator[Diagnosis]:
    """Fail for each zone whose currently pending events are not signed within GATEKEEPER_TIMEOUT_SECONDS."""
    start_time, deadline = clock.now(), time.monotonic() + min(GATEKEEPER_TIMEOUT_SECONDS, replica.home.timeout)
    targets: dict[str, tuple[int, int, list[bytes]]] = {}
    for name in names:
        with replica.index.open_transaction():
            zone = replica.fold_new_records(name)
            targets[name] = (
                zone.head.verdicts_derived,
                zone.head.checkpoint_target_size,
                [key for key, _ in zone.inquiries.items()],
            )
    for name, (verdicts, size, inquiries) in targets.items():
        while True:
            with replica.index.open_transaction():
                zone = replica.fold_new_records(name)
                unanswered = verdicts - zone.head.verdicts_recorded + sum(map(bool, map(zone.inquiries.get, inquiries)))
                missing = [f"{unanswered} verdict{'s' * (unanswered > 1)}"] if unanswered > 0 else []
                missing += ["an overdue expiry"] if is_overdue(zone, start_time) else []
                missing += ["a checkpoint"] if zone.head.checkpointed_size < size else []
            if not missing or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        if missing:
            remedy = "Start `ledger serve`; if it is running, its output says why it has halted this zone."
            yield make_failure("gatekeeper", f"{name} is owed {' and '.join(missing)}", remedy)


def check_processors(log: KafkaLog, zone_count: int) -> Iterator[Diagnosis]:
    try:
        processed_count = count_processed_zones(log, zone_count, PROCESSOR_TIMEOUT_SECONDS)
    except Misconfigured as error:
        yield make_warning("processors", f"not checked: {error}", "Run `ledger doctor` where the gatekeeper runs.")
        return
    if processed_count < zone_count:
        detail = (
            f"stream processors reported {processed_count} of {zone_count} zones in {PROCESSOR_TIMEOUT_SECONDS:g} s,"
            " and no alert can arrive from the rest"
        )
        remedy = "Start `ledger serve`. If it is running, its processor is failing, stuck or catching up: read its log."
        yield make_failure("processors", detail, remedy)


def check_heartbeats(log: KafkaLog) -> Iterator[Diagnosis]:
    """Detects a stopped gatekeeper even if all zones are idle. Empty messages are not gatekeepers' heartbeats."""
    reader, topic = log.reader.get(), log.get_topic_name(HEARTBEATS)
    try:
        has_heartbeat = any(
            each.value()
            for each in reader.follow_topic(
                topic, reader.get_end_offset(topic), time.monotonic() + PEER_TIMEOUT_SECONDS
            )
        )
    except Misconfigured as error:
        yield make_warning("heartbeats", f"not checked: {error}", "Run `ledger doctor` where the gatekeeper runs.")
        return
    if not has_heartbeat:
        detail = f"no gatekeeper sent a heartbeat for {PEER_TIMEOUT_SECONDS:g} s, and without one requests are refused"
        yield make_failure("heartbeats", detail, "Start `ledger serve`.")


def check_broker_clock(log: KafkaLog) -> Iterator[Diagnosis]:
    try:
        broker_time = log.get_broker_time()
    except Misconfigured as error:  # only a gatekeeper needs that topic
        yield make_warning("broker_clock", f"not checked: {error}", "Run `ledger doctor` where the gatekeeper runs.")
        return
    except NotFound as missing_topic:
        yield make_failure("broker_clock", str(missing_topic), REPAIR_REMEDY)
        return
    if abs(skew := clock.now() - broker_time) > MAX_CLOCK_ERROR:
        detail = f"this machine is {abs(skew) // SECOND:,} s {'ahead of' if skew > 0 else 'behind'} the broker"
        yield make_failure(
            "broker_clock", detail, "Set the clock that is wrong. No gatekeeper will run here until then."
        )
