"""Exports a ledger to one file, and verifies that file offline against a root public key."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ledger.audit import audit_history, container
from ledger.audit.audit_index import iterate_spans
from ledger.audit.checkpoints import ExternalCheckpoint, validate_checkpoints
from ledger.audit.container import Entry, Manifest, RowDigests, SignedManifest
from ledger.audit.cross_zone_checks import build_report
from ledger.audit.replay import ProgressCallback, Replay
from ledger.audit.report import Problem, Report
from ledger.audit.tree_head_assertions import TreeHeadAssertion
from ledger.audit.verification_pool import Row, decode_rows
from ledger.audit.verify import Audit, open_audit
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer, derive_ledger_id, format_key
from ledger.core.crypto.notes import Verifier
from ledger.core.format.events import Opening
from ledger.core.format.records import Batch, open_record
from ledger.errors import BadEvidence, InvalidInput, Misconfigured, Unavailable
from ledger.storage import payloads as payload_store
from ledger.storage.erasure import is_erased
from ledger.storage.files import create_private_file
from ledger.storage.home import Home
from ledger.storage.index import IndexedZone
from ledger.storage.log import Cursor

FilePath = str | os.PathLike[str]

_DATA_LOSS_KINDS = ("cut_tail", "rewritten", "missing_zone")


class ArchiveVerification(NamedTuple):
    """The result of verifying an export. `founder` and `manifest` are set if `report.ok`."""

    report: Report
    founder: bytes = b""
    manifest: Manifest | None = None


def export(
    home: Home,
    path: FilePath,
    *,
    payloads: bool = False,
    signer: Signer | None = None,
    progress: ProgressCallback | None = None,
) -> Report:
    """Verify the ledger, and write the verified records to one file.

    A ledger with problems is exported unchanged, and its file fails verification with the same problems.

    Args:
        home: The ledger's home.
        path: The output file. An existing export is replaced.
        payloads: Whether to include the inputs and outputs that have not been erased.
        signer: Signs the manifest. The default is the home's gatekeeper key, or else its root key.
        progress: Called with the event count of each verified batch.

    Returns:
        The verification report.

    Raises:
        BadEvidence: The ledger has lost records, which the file would not reveal.
        InvalidInput: The parent of `path` does not exist, or `path` exists and is not an export.
        Misconfigured: `signer` is neither the root nor an active gatekeeper of every zone.
    """
    output_path = _validate_output_path(path)
    signer = signer or home.keyring.load_key("gatekeeper" if home.keyring.has_key("gatekeeper") else "root")
    with open_audit(home, progress=progress) as audit:
        report = audit.verify_log()
        if loss_problem := next((problem for problem in report.problems if problem.kind in _DATA_LOSS_KINDS), None):
            raise BadEvidence(
                f"nothing was exported, because the log has lost records and the file would hide that. {loss_problem}"
            )
        if not _can_sign_manifest(audit.replay, signer.public_key):
            raise Misconfigured(
                f"the key {format_key(signer.public_key)} cannot sign an export; expected the root key, or an active"
                " gatekeeper key whose scope covers every zone"
            )
        entries = (entry for name in report.zones for entry in _read_zone_entries(audit, name, payloads))
        with create_private_file(output_path, replace=True) as file:
            container.write_entries(file, _attach_manifest(entries, home.ledger_id, report, signer))
    return report


def verify_file(
    path: FilePath,
    root: bytes,
    *,
    checkpoints: Iterable[bytes] = (),
    witnesses: Sequence[Verifier] = (),
    home: Home | None = None,
    progress: ProgressCallback | None = None,
) -> Report:
    """Verify an export, and compare it with the exports that this machine has verified before.

    Args:
        path: The export.
        root: The trusted root public key.
        checkpoints: Signed checkpoint notes that the log must extend.
        witnesses: The witnesses that must have cosigned each of `checkpoints`.
        home: A home of the same ledger, whose high-water marks the file must also match.
        progress: Called with the event count of each verified batch.

    Returns:
        The verification report. A damaged file is reported as a `bad_file` problem.

    Raises:
        InvalidInput: An item of `checkpoints` is not a checkpoint.
    """
    external_checkpoints = list(map(ExternalCheckpoint, checkpoints))
    return verify_archive(Path(path), root, external_checkpoints, witnesses, home, progress).report


def verify_archive(
    path: Path,
    root: bytes | None,
    checkpoints: Sequence[ExternalCheckpoint] = (),
    witnesses: Sequence[Verifier] = (),
    home: Home | None = None,
    progress: ProgressCallback | None = None,
    on_verified: Callable[[dict[str, IndexedZone]], None] | None = None,
) -> ArchiveVerification:
    """Verify an export. If `root` is None, trust the initial root key that the file names.

    If the file verifies, `on_verified` is called with the state of each zone, which is valid only during the call.
    """
    try:
        founder = _read_initial_root_key(path)
        replay, rows = Replay(derive_ledger_id(founder), progress=progress), _HashingRowReader(path)
        with (
            closing(replay.index),
            replay.index.open_transaction(),
            closing(audit_history.VerifiedRootStore(derive_ledger_id(founder))) as root_store,
        ):
            with closing(decode_rows(rows)) as decoded_rows:
                replay.fold_rows(decoded_rows)
            marks = audit_history.read_high_water_marks(home) if home and home.founder == founder else []
            stored_heads, older_notices = _select_stored_heads(replay, root_store, marks)
            checkpoint_heads, checkpoint_problems = validate_checkpoints(checkpoints, replay, witnesses)
            report = build_report(replay, root or founder, [*checkpoint_heads, *stored_heads])
            manifest = rows.digests.build_manifest(replay.index.ledger_id, report)
            if report.zones:
                report.problems += [
                    *_compare_with_manifest(replay, manifest, rows.closing, report),
                    *checkpoint_problems,
                ]
            if report.ok:
                root_store.save_roots([replay.get_zone(name).state for name in report.zones])
                report.older, report.notices = bool(older_notices), report.notices + older_notices
                if on_verified:
                    on_verified({name: state for name in report.zones if (state := replay.get_zone(name).state).size})
            return ArchiveVerification(report, founder, manifest)
    except BadEvidence as error:
        return ArchiveVerification(Report(root or bytes(32), problems=[Problem("bad_file", None, None, str(error))]))


class _HashingRowReader:
    """Iterates over an export's rows, and updates `digests` and `closing`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.digests = RowDigests()
        self.closing: SignedManifest | None = None

    def __iter__(self) -> Iterator[Row]:
        for entry in container.read_entries(self._path):
            if self.closing:
                raise BadEvidence(f"a row of {entry.zone} follows the manifest")
            yield Row(entry.zone, self.digests.record_counts[entry.zone], entry.record)
            self.digests.add_entry(entry)
            self.closing = entry.closing


def _read_initial_root_key(path: Path) -> bytes:
    for entry in container.read_entries(path):
        with suppress(BadEvidence):
            if isinstance(first_event := open_record(entry.record).events[0], Opening):
                return first_event.founder
    raise BadEvidence("the file has no record that opens a zone")


def _select_stored_heads(
    replay: Replay, root_store: audit_history.VerifiedRootStore, marks: list[TreeHeadAssertion]
) -> tuple[list[TreeHeadAssertion], list[str]]:
    """Return the stored tree heads that the file must match, and a notice for each zone that is behind one."""
    assertions, notices = [], []
    for name, replayed in list(replay.zones.items()):
        zone = replayed.state
        stored_heads = [
            assertion for assertion in (root_store.get_newest(name), *marks) if assertion and assertion.zone == name
        ]
        newer_heads = [
            assertion
            for assertion in stored_heads
            if (assertion.epoch or 0, assertion.size) > (zone.head.epoch, zone.size)
        ]
        assertions += [assertion for assertion in stored_heads if assertion not in newer_heads]
        if newer_heads:
            nearest = root_store.find_head_at_or_before(zone)
            assertions += [nearest] if nearest else []
            comparison = "and agrees with it" if nearest and nearest.size == zone.size else "and was not fully compared"
            notices.append(
                f"{name} has {zone.size} events in this file, which is older than the {newer_heads[0].size} events that"
                f" this machine has seen, {comparison}"
            )
    return assertions, notices


def _compare_with_manifest(
    replay: Replay, actual: Manifest, signed_manifest: SignedManifest | None, report: Report
) -> Iterator[Problem]:
    """Yield the differences from the signed manifest, except in zones that already have a problem."""
    try:
        if signed_manifest is None:
            raise BadEvidence("the file does not end with a manifest; it was truncated")
        expected = container.verify_manifest(signed_manifest)
        if report.ok and not _can_sign_manifest(replay, signed_manifest.key):
            raise BadEvidence(
                f"the manifest is signed by {format_key(signed_manifest.key)};"
                " expected the root or an active gatekeeper"
            )
    except BadEvidence as error:
        yield Problem("bad_manifest", None, None, str(error))
        return
    differing_zones = [
        name for name in expected.zones | actual.zones if expected.zones.get(name) != actual.zones.get(name)
    ]
    for name in differing_zones:
        actual_zone, expected_zone = actual.zones.get(name), expected.zones.get(name)
        if all(problem.zone != name for problem in report.problems):
            actual_count, expected_count = (zone.records if zone else 0 for zone in (actual_zone, expected_zone))
            counts = f"{actual_count} records; expected {expected_count}"
            position = min(actual_zone.size, expected_zone.size) if actual_zone and expected_zone else 0
            yield Problem("manifest_mismatch", name, position, f"the rows differ from the manifest ({counts})")
    if not differing_zones and expected != actual:
        yield Problem("manifest_mismatch", None, None, "payloads were changed, or rows were reordered between zones")


def _can_sign_manifest(replay: Replay, key: bytes) -> bool:
    grant = replay.get_zone(coordinates.ROOT_DIRECTORY).state.get_active_grant(key)
    if grant is None or grant.role not in ("root", "gatekeeper"):
        return False
    return all(coordinates.reaches_zone(grant.scope, name) for name in replay.get_listings())


def _validate_output_path(path: FilePath) -> Path:
    output_path = Path(path)
    if not output_path.parent.is_dir():
        raise InvalidInput(f"the directory {output_path.parent} does not exist")
    if output_path.exists() and not (
        output_path.is_file() and (not output_path.stat().st_size or container.is_container(output_path))
    ):
        raise InvalidInput(f"{output_path} exists and is not an export; name another file")
    return output_path


def _attach_manifest(entries: Iterator[Entry], ledger_id: bytes, report: Report, signer: Signer) -> Iterator[Entry]:
    digests, last = RowDigests(), next(entries)
    for entry in entries:
        digests.add_entry(last)
        yield last
        last = entry
    digests.add_entry(last)
    yield last._replace(closing=container.sign_manifest(digests.build_manifest(ledger_id, report), signer))


def _read_zone_entries(audit: Audit, name: str, with_payloads: bool) -> Iterator[Entry]:
    """Yield the records of zone `name`, up to the last one that `audit` read."""
    zone, last_row = audit.replay.get_zone(name).state, None
    rows = takewhile(lambda row: row.offset <= zone.offset, (Row(name, *each) for each in audit.log.read(name)))
    includes_payloads = with_payloads and coordinates.is_working_zone(name)
    spans = iterate_spans(zone) if includes_payloads else iter(())
    next_span = next(spans, None)
    for last_row, batch in decode_rows(rows) if includes_payloads else ((row, row.record) for row in rows):
        bundle = None
        if next_span and last_row.offset == next_span[1] and isinstance(batch, Batch):
            bundle, next_span = _pack_unerased_payloads(audit, zone, batch, next_span[0].position), next(spans, None)
        yield Entry(name, last_row.record, bundle)
    if last_row is None or Cursor.from_record(last_row.offset, last_row.record) != zone.cursor:
        raise Unavailable(f"the log of {name} was truncated during the export")


def _pack_unerased_payloads(audit: Audit, zone: IndexedZone, batch: Batch, start: int) -> bytes | None:
    """Pack the payloads of `batch`, except those with a logged erasure, whose bytes the store may still hold."""
    stored = payload_store.read_payloads(audit.log, batch)
    positioned_events = enumerate(batch.events, start) if stored else ()
    retained = [
        stored[event.id]
        for position, event in positioned_events
        if event.id in stored and not is_erased(zone, event, position)
    ]
    audit.replay.index.count_cached_events(len(stored))
    return payload_store.build_bundles(batch, retained)[0].data if retained else None
