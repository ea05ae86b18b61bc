"""Runs in a peer's own environment. `python peer_driver.py PEER DIRECTORY COUNT` prints the peer's rates as JSON."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from workload import RATIONALE, make_payload, measure_seconds

Driver = tuple[Callable[[int], object], Callable[[], bool]]  # append one event; verify the log


def make_details(number: int) -> dict[str, object]:
    input, output = make_payload(number)
    return {"rationale": RATIONALE, "input": input, "output": output}


def open_bernstein(directory: Path) -> Driver:
    from bernstein.core.security.audit import AuditLog

    log = AuditLog(directory, key=os.urandom(32))
    return lambda n: log.log("evidence", "A1", "order", str(n), make_details(n)), lambda: log.verify()[0]


def open_toolkit(directory: Path) -> Driver:
    from agentmesh.governance.audit import AuditLog
    from agentmesh.governance.audit_backends import FileAuditSink

    sink = FileAuditSink(directory / "audit.jsonl", os.urandom(32))
    log = AuditLog(sink=sink)
    # The log's own verify_integrity reads only memory; the sink's reads the file.
    return lambda n: log.log("evidence", "A1", "record", data=make_details(n)), lambda: sink.verify_integrity()[0]


def open_signet(directory: Path) -> Driver:
    from signet_auth import SigningAgent

    agent = SigningAgent.create("A1", signet_dir=str(directory))
    return lambda n: agent.sign("record", make_details(n)), lambda: not agent.audit_verify_signatures().failures


def open_obsigna(directory: Path) -> Driver:
    import obsigna as peer

    keys, store, hashes = peer.generate_key_pair(), peer.open_store(str(directory / "receipts.db")), [None]

    def append_receipt(number: int) -> None:
        unsigned = peer.create_receipt(
            peer.CreateReceiptInput(
                issuer=peer.Issuer(id="did:agent:A1"),
                principal=peer.Principal(id="did:user:operator"),
                action=peer.ActionInput(type="data.api.read", risk_level="low"),
                outcome=peer.Outcome(status="success"),
                chain=peer.Chain(sequence=number + 1, previous_receipt_hash=hashes[-1], chain_id="chain"),
                response_body=make_details(number),
            )
        )
        receipt = peer.sign_receipt(unsigned, keys.private_key, "did:agent:A1#key-1")
        hashes[-1] = peer.hash_receipt(receipt)
        store.insert(receipt, hashes[-1])

    return append_receipt, lambda: peer.verify_stored_chain(store, "chain", keys.public_key).valid


def main(name: str, directory: Path, count: int) -> None:
    drivers = {"bernstein": open_bernstein, "toolkit": open_toolkit, "signet": open_signet, "obsigna": open_obsigna}
    append, verify = drivers[name](directory)
    results: list[bool] = []
    append_seconds = measure_seconds(lambda: [append(number) and None for number in range(count)])
    verify_seconds = measure_seconds(lambda: results.append(verify()))
    if not results[0]:
        sys.exit(f"{name} did not verify its own log")
    stored_bytes = sum(
        path.stat().st_size for path in directory.rglob("*") if path.is_file() and "-wal" not in path.name
    )
    print(
        json.dumps(
            {"appends": count / append_seconds, "verifies": count / verify_seconds, "bytes": stored_bytes / count}
        )
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
