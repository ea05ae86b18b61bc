"""Restores a ledger from an export, to either store. The home is complete once its `ledger.json` exists."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from ledger.admin.recovery import RecoveryPlan, apply_recovery, get_stop_marks, plan_recovery
from ledger.audit import container
from ledger.audit.archive import FilePath, verify_archive
from ledger.audit.container import Entry, Manifest, RowDigests
from ledger.audit.replay import ProgressCallback
from ledger.audit.report import Report
from ledger.backends import get_backend
from ledger.core.coordinates import ROOT_DIRECTORY, is_working_zone
from ledger.core.crypto.keys import Signer, format_key
from ledger.core.format.events import Loss
from ledger.core.format.records import open_record
from ledger.errors import BadEvidence, InvalidInput, Unavailable
from ledger.signing.keyring import Keyring, Passphrase, wrap_signer
from ledger.storage.database import copy_database
from ledger.storage.files import write_private_file
from ledger.storage.high_water_marks import HighWaterMark
from ledger.storage.home import Home, HomePath, KafkaSettings, parse_kafka_settings, read_kafka_environment
from ledger.storage.index import IndexedZone
from ledger.storage.log import Bundle, Cursor, Log
from ledger.storage.payloads import get_bundle_key

_APPEND_CHUNK_BYTES = 2**22


@dataclass(slots=True)
class RestoreReport(Report):
    """The report on the export, with what the restore wrote after it and what the operator must still do."""

    applied: list[str] = field(default_factory=list)
    manual_steps: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"applied": self.applied, "manual_steps": self.manual_steps}


def restore(
    path: FilePath,
    home: HomePath = None,
    *,
    kafka: str | KafkaSettings | None = None,
    root: bytes | None = None,
    keys: FilePath | None = None,
    final: bool = False,
    passphrase: Passphrase = None,
    signer: Signer | None = None,
    progress: ProgressCallback | None = None,
) -> tuple[Home, RestoreReport]:
    """Verify an export, and make a new home for it.

    Args:
        path: The export.
        home: The directory of the new home.
        kafka: The broker to restore to, or None for SQLite.
        root: The key that the file must lead to; by default, the root that comes with `keys`. With neither, the
            report has a notice that the root key is unverified.
        keys: The old home, or its `keys` directory. Without it, the new home cannot sign.
        final: Nothing was written after the export, so its open grants stay valid.
        passphrase: Of the root key in `keys`, which is loaded only if the restore has events to sign.
        signer: The root key, if it is not in `keys`.
        progress: Called as the file is verified.

    Returns:
        The new home, and the report.

    Raises:
        BadEvidence: The file does not verify.
        InvalidInput: The home or the broker is not empty, or a necessary key or passphrase is missing.
    """
    directory, file = Home.resolve_new_path(home), Path(path)
    settings = parse_kafka_settings(kafka)
    key_files, old_home = _find_key_files(Path(keys)) if keys else ([], None)
    keyring = Keyring(key_files[0].parent) if key_files else None
    if keyring and root is None:
        root = old_home.founder if old_home else _get_root_public_key(keyring)
    plan = RecoveryPlan()

    def make_plan(zones: dict[str, IndexedZone]) -> None:
        nonlocal plan
        plan = plan_recovery(zones, old_home, keyring, final=final)

    verification, founder, manifest = verify_archive(file, root, progress=progress, on_verified=make_plan)
    if not verification.ok or manifest is None:
        raise BadEvidence(f"nothing was restored, because {file} does not verify. {verification.problems[0]}")
    report = RestoreReport(
        verification.root, verification.zones, verification.problems, verification.notices, verification.older
    )
    if root is None:
        report.notices.append(
            f"the root key {format_key(founder)} was read from the file and is unverified; check it, or pass --root"
        )
    signer = _load_root_signer(plan, keyring, signer, passphrase) if plan.events else None
    new_home = Home(directory, founder, settings, old_home.passphrases if old_home else True)
    backend = get_backend(new_home)
    if not backend.is_log_in_home and keyring and plan.open_grant_zones and not signer:
        raise InvalidInput(
            f"nothing was restored, because voiding the open decisions of {', '.join(plan.open_grant_zones)} takes the"
            f" root key {format_key(plan.root_key)}, which is not in {keyring.directory}. Add it, or pass --final if"
            " nothing was written after the export"
        )
    connected_home = new_home.override_settings(read_kafka_environment() if settings else None)

    with ExitStack() as rollback:
        _reserve_directory(new_home, rollback)
        with closing(connected_home.open_log(new=True)) as log, backend.reserve_store(log):
            cursors = _write_records(log, new_home, file, manifest, report)
            if signer:
                apply_recovery(plan, connected_home, signer)
            for name in filter(is_working_zone, report.zones):  # this also holds if the keys are copied in later
                backend.set_copied_size(new_home, log, name, 0 if plan.is_final else report.zones[name].size)
            _save_high_water_marks(new_home, cursors, report, plan, is_applied=bool(signer))
            for key_file in key_files:
                new_home.keyring.directory.mkdir(mode=0o700, exist_ok=True)
                write_private_file(new_home.keyring.directory / key_file.name, key_file.read_bytes())
            if old_home:
                _copy_call_store(old_home, new_home)
            new_home.save_config()
        rollback.pop_all()
    _report_recovery(report, plan, is_applied=bool(signer), final=final)
    return Home.find(directory), report


def _load_root_signer(
    plan: RecoveryPlan, keyring: Keyring | None, signer: Signer | None, passphrase: Passphrase
) -> Signer | None:
    if signer:
        if signer.public_key != plan.root_key:
            raise InvalidInput(
                f"signer has the key {format_key(signer.public_key)}; expected {format_key(plan.root_key)}"
            )
        return wrap_signer(signer)
    if keyring and keyring.has_key("root") and keyring.get_public_key("root") == plan.root_key:
        return keyring.load_key("root", passphrase)
    return None


def _report_recovery(report: RestoreReport, plan: RecoveryPlan, *, is_applied: bool, final: bool) -> None:
    (report.applied if is_applied else report.manual_steps).extend(dict.fromkeys(plan.actions))
    report.manual_steps += plan.manual_steps
    if final and not plan.is_final:
        report.notices.append(f"--final was ignored, because {', '.join(plan.tail_marks)} had writes after this export")
    for name in plan.open_grant_zones:
        first_step = "" if is_applied else f"run `ledger zone record-loss {name}` before any gatekeeper starts, and "
        report.manual_steps.append(f"{first_step}settle the decisions of {name}; see `ledger approvals --unsettled`")
    if not plan.is_final:
        report.manual_steps.append(
            "repeat every other revocation, key rotation, erasure and change of policy that was made after the export"
        )


def _find_key_files(path: Path) -> tuple[list[Path], Home | None]:
    key_directory = path / "keys" if (path / "ledger.json").exists() else path
    if not (files := sorted(key_directory.glob("*.key"))):
        raise InvalidInput(f"there are no keys in {path}; expected the old home, or its keys/ directory")
    return files, Home.find(key_directory.parent) if (key_directory.parent / "ledger.json").exists() else None


def _get_root_public_key(keyring: Keyring) -> bytes:
    """Return the keyring's root key. The file's is untrusted: anyone can create a ledger that grants these keys."""
    if not keyring.has_key("root"):
        raise InvalidInput(f"{keyring.directory} has no root key to check the file against; pass --root")
    return keyring.get_public_key("root")


def _copy_call_store(old_home: Home, new_home: Home) -> None:
    """Copy the tool gate's call store, without which a call with an unknown outcome could run again."""
    for file in old_home.path.glob("calls.*"):
        if file.suffix == ".db":
            copy_database(file, new_home.path / file.name)
            (new_home.path / file.name).chmod(0o600)
        elif not file.name.endswith(("-wal", "-shm")):
            write_private_file(new_home.path / file.name, file.read_bytes())


def _reserve_directory(home: Home, rollback: ExitStack) -> None:
    existed = Home.resolve_new_path(home.path).exists()  # checked again, because verification is slow
    home.create_directory()
    try:
        (home.path / "seen").mkdir()
    except FileExistsError:
        raise InvalidInput(f"another process is making a ledger in {home.path}") from None
    if existed:
        rollback.callback(home.path.mkdir, exist_ok=True)
    rollback.callback(shutil.rmtree, home.path, ignore_errors=True)


def _write_records(log: Log, home: Home, file: Path, manifest: Manifest, report: Report) -> dict[str, Cursor]:
    for name in manifest.zones:
        log.create_zone(name)
    # Write the root directory last, so that no other host can join an incomplete ledger.
    written = RowDigests()
    _append_entries(log, (entry for entry in _read_and_hash_entries(file, written) if entry.zone != ROOT_DIRECTORY))
    if written.build_manifest(home.ledger_id, report) != manifest:
        raise BadEvidence(f"{file} changed while it was being restored")
    _append_entries(log, (entry for entry in container.read_entries(file) if entry.zone == ROOT_DIRECTORY))
    return _verify_written_records(log, home, manifest, report)


def _save_high_water_marks(
    home: Home, cursors: dict[str, Cursor], report: Report, plan: RecoveryPlan, *, is_applied: bool
) -> None:
    """Store each zone's high-water mark.

    A mark beyond the export's end stops the zone, so that work done after the export cannot run again.
    """
    stop_marks = get_stop_marks(plan, is_applied=is_applied)
    for name, zone in report.zones.items():
        if name in stop_marks:
            home.high_water_marks.save_mark(name, stop_marks[name])
        has_loss = is_applied and any(isinstance(event, Loss) for event in plan.events.get(name, []))
        if name in stop_marks or (
            not has_loss and any(mark[:2] > (zone.epoch, zone.size) for mark in home.high_water_marks.get_marks(name))
        ):
            report.notices.append(
                f"{name} had writes after this export, and is stopped until you run `ledger zone record-loss`"
            )
        elif zone.size:
            home.high_water_marks.save_mark(name, HighWaterMark(zone.epoch, zone.size, zone.root, cursors[name]))


def _read_and_hash_entries(file: Path, digests: RowDigests) -> Iterator[Entry]:
    for entry in container.read_entries(file):
        digests.add_entry(entry)
        yield entry


def _append_entries(log: Log, entries: Iterable[Entry]) -> None:
    for name, group in groupby(entries, key=lambda entry: entry.zone):
        records, bundles, byte_count = [], [], 0
        for entry in group:
            records.append(entry.record)
            if entry.payloads:
                bundles.append(Bundle(get_bundle_key(open_record(entry.record)), entry.payloads))
            byte_count += len(entry.record) + len(entry.payloads or b"") + 100
            if byte_count >= _APPEND_CHUNK_BYTES:
                log.append(name, records, bundles)
                records, bundles, byte_count = [], [], 0
        if records:
            log.append(name, records, bundles)


def _verify_written_records(log: Log, home: Home, manifest: Manifest, report: Report) -> dict[str, Cursor]:
    stored, last_rows = RowDigests(), {}
    for name in manifest.zones:
        for offset, record in log.read(name):
            stored.add_entry(Entry(name, record))
            last_rows[name] = offset, record
    if stored.build_manifest(home.ledger_id, report).zones != manifest.zones:
        raise Unavailable(
            "the records read back differ from those written; check that no other process writes to the store"
        )
    return {name: Cursor.from_record(*row) for name, row in last_rows.items()}
