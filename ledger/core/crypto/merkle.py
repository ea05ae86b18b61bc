"""RFC 6962 Merkle trees: hashing, and appending to a tree without storing its leaves."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

EMPTY_ROOT = sha256().digest()
STORED_HEIGHT = 8  # lower nodes are cheap to recompute from the log, so an index need not store them


class Node(NamedTuple):
    """The root of the full subtree over leaves [number << height, (number + 1) << height)."""

    height: int
    number: int
    hash: bytes


def hash_leaf(data: bytes) -> bytes:
    return sha256(b"\x00" + data).digest()


def hash_children(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


@dataclass(slots=True)
class Tree:
    """A tree stored as its peaks: the root of one full subtree for each set bit of `size`, tallest first."""

    size: int = 0
    peaks: list[bytes] = field(default_factory=list)

    def extend(self, leaves: list[bytes]) -> list[Node]:
        """Append leaf hashes, level by level. Return the newly completed nodes of STORED_HEIGHT and above."""
        completed: list[Node] = []
        new_peaks = []
        level, height = leaves, 0
        while level:
            start = self.size >> height
            if height >= STORED_HEIGHT:
                completed += (Node(height, number, node) for number, node in enumerate(level, start))
            if start & 1:
                level = [self.peaks.pop(), *level]
            if len(level) & 1:
                new_peaks.append(level[-1])
            level = list(map(hash_children, level[::2], level[1::2], strict=False))
            height += 1
        self.peaks += reversed(new_peaks)
        self.size += len(leaves)
        return completed

    def compute_root(self) -> bytes:
        """Return MTH of RFC 6962, 2.1."""
        if not self.peaks:
            return EMPTY_ROOT
        root = self.peaks[-1]
        for peak in self.peaks[-2::-1]:
            root = hash_children(peak, root)
        return root


def compute_merkle_root(leaves: list[bytes]) -> bytes:
    if len(leaves) == 1:
        return leaves[0]
    tree = Tree()
    tree.extend(leaves)
    return tree.compute_root()
