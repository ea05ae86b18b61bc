"""Other audit logs for agents, each installed from PyPI into an environment of its own."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path


class Peer(NamedTuple):
    name: str
    requirement: str
    is_durable: bool  # whether it syncs each append to disk
    event_count: int  # enough for about two seconds of appends


class Rates(NamedTuple):
    appends: float
    verifies: float
    bytes: float


PEERS = (
    Peer("bernstein", "bernstein==3.23.*", False, 20_000),
    Peer("toolkit", "agent-governance-toolkit-core==5.0.*", False, 15_000),
    Peer("signet", "signet-auth==0.11.*", False, 10_000),
    Peer("obsigna", "obsigna==0.16.*", True, 1500),
)


def measure_peer(peer: Peer, directory: Path, python: str) -> Rates:
    driver = Path(__file__).with_name("peer_driver.py")
    arguments = [
        str(_install_peer(peer, python)),
        "-W",
        "ignore",
        str(driver),
        peer.name,
        str(directory),
        str(peer.event_count),
    ]
    return Rates(**json.loads(subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1]))


def _install_peer(peer: Peer, python: str) -> Path:
    environment = user_cache_path("evidence-ledger") / "peers" / peer.name
    interpreter, uv = environment / "bin" / "python", [sys.executable, "-m", "uv", "--quiet"]
    if not interpreter.exists():
        subprocess.run([*uv, "venv", "--python", python, str(environment)], check=True)
    subprocess.run([*uv, "pip", "install", "--python", str(interpreter), peer.requirement], check=True)
    return interpreter
