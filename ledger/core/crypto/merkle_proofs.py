"""RFC 6962 proofs that a tree includes a leaf, and that a tree extends an earlier one.

Both use one descent: split the leaves [0, size) as MTH does, continue into the half that contains the target, and
record the other half as a sibling. A proof is the siblings' hashes, innermost first. Verification recomputes the root
from them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ledger.core.crypto.merkle import Tree, compute_merkle_root, hash_children
from ledger.errors import BadEvidence, InvalidInput

NodeReader = Callable[[int, int], bytes]
"""Maps (height, number) to the root of the full subtree over leaves [number << height, (number + 1) << height)."""


class _Range(NamedTuple):
    start: int
    end: int


def make_node_reader(leaves: list[bytes]) -> NodeReader:
    """Return a node reader over leaf hashes that are all in memory."""
    return lambda height, number: compute_merkle_root(leaves[number << height : (number + 1) << height])


def compute_tree_root(read_node: NodeReader, size: int) -> bytes:
    return _hash_range(read_node, _Range(0, size))


def prove_inclusion(read_node: NodeReader, index: int, size: int) -> list[bytes]:
    """Return PATH(index, D[size]) of RFC 6962, 2.1.1."""
    if not 0 <= index < size:
        raise InvalidInput(f"a tree of {size} leaves has no leaf {index}")
    return [_hash_range(read_node, each) for each in _list_inclusion_ranges(index, size)]


def check_inclusion(proof: Sequence[bytes], leaf: bytes, index: int, size: int, root: bytes) -> None:
    """Raise BadEvidence unless `leaf` is the leaf hash at `index` in the tree with `size` and `root`."""
    if not 0 <= index < size:
        raise BadEvidence(f"a tree of {size} leaves has no leaf {index}")
    ranges, node = _list_inclusion_ranges(index, size), leaf
    _check_hash_lengths([leaf], 1)
    _check_hash_lengths(proof, len(ranges))
    for sibling_range, sibling in zip(ranges, proof, strict=True):
        node = hash_children(sibling, node) if sibling_range.start < index else hash_children(node, sibling)
    if node != root:
        raise BadEvidence(f"the proof does not lead from leaf {index} to the tree's root")


def prove_consistency(read_node: NodeReader, old_size: int, size: int) -> list[bytes]:
    """Return PROOF(old_size, D[size]) of RFC 6962, 2.1.2."""
    if not 0 < old_size <= size:
        raise InvalidInput(f"there is no proof that a tree of {size} leaves extends one of {old_size}")
    last_subtree, ranges = _list_consistency_ranges(old_size, size)
    return [_hash_range(read_node, each) for each in ([last_subtree, *ranges] if last_subtree.start else ranges)]


def check_consistency(proof: Sequence[bytes], old_size: int, old_root: bytes, size: int, root: bytes) -> None:
    """Raise BadEvidence unless the first `old_size` leaves of the new tree are the old tree.

    The RFC defines no proof from the empty tree, so `old_size` must be positive.
    """
    if not 0 < old_size <= size:
        raise BadEvidence(f"there is no proof that a tree of {size} leaves extends one of {old_size}")
    last_subtree, ranges = _list_consistency_ranges(old_size, size)
    _check_hash_lengths(proof, len(ranges) + bool(last_subtree.start))
    # The proof omits the root of a full old tree.
    old_node, *siblings = proof if last_subtree.start else [old_root, *proof]
    new_node = old_node
    for sibling_range, sibling in zip(ranges, siblings, strict=True):
        if sibling_range.start < last_subtree.start:
            old_node, new_node = hash_children(sibling, old_node), hash_children(sibling, new_node)
        else:
            new_node = hash_children(new_node, sibling)
    if (old_node, new_node) != (old_root, root):
        raise BadEvidence(f"the proof does not show that the tree of {size} leaves extends that of {old_size}")


def _list_inclusion_ranges(index: int, size: int) -> list[_Range]:
    subtree, siblings = _Range(0, size), []
    while subtree.end - subtree.start > 1:
        subtree, sibling = _split_range(subtree, index)
        siblings.append(sibling)
    return siblings[::-1]


def _list_consistency_ranges(old_size: int, size: int) -> tuple[_Range, list[_Range]]:
    """Return the largest subtree of the new tree that ends at `old_size`, and its siblings, innermost first."""
    subtree, siblings = _Range(0, size), []
    while subtree.end != old_size:
        subtree, sibling = _split_range(subtree, old_size - 1)
        siblings.append(sibling)
    return subtree, siblings[::-1]


def _split_range(subtree: _Range, index: int) -> tuple[_Range, _Range]:
    """Return the half that contains `index`, then the other. The left size is the largest smaller power of two."""
    middle = subtree.start + (1 << (subtree.end - subtree.start - 1).bit_length() - 1)
    left, right = _Range(subtree.start, middle), _Range(middle, subtree.end)
    return (left, right) if index < middle else (right, left)


def _hash_range(read_node: NodeReader, leaves: _Range) -> bytes:
    """Return MTH(D[start:end]) of RFC 6962, 2.1, from one full subtree for each set bit of the length."""
    start, peaks = leaves.start, []
    while start < leaves.end:
        height = (leaves.end - start).bit_length() - 1
        peaks.append(read_node(height, start >> height))
        start += 1 << height
    return Tree(leaves.end - leaves.start, peaks).compute_root()


def _check_hash_lengths(hashes: Sequence[bytes], expected_count: int) -> None:
    if len(hashes) != expected_count:
        raise BadEvidence(f"the proof has the wrong number of hashes: expected {expected_count}, got {len(hashes)}")
    for digest in hashes:
        if len(digest) != 32:
            raise BadEvidence(f"a hash in the proof has {len(digest)} bytes; expected 32")
