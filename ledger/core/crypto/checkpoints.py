"""The text that a checkpoint signs: C2SP tlog-checkpoint."""

from base64 import b64encode


def format_origin(ledger_id: bytes, zone: str, epoch: int) -> str:
    """Return the checkpoint's origin line. A recorded loss starts a new epoch, so no origin has two histories."""
    return f"evidence-ledger/{ledger_id.hex()}/{zone}/{epoch}"


def format_checkpoint(origin: str, size: int, root: bytes) -> bytes:
    return f"{origin}\n{size}\n{b64encode(root).decode()}\n".encode()
