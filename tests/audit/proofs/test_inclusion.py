import json
import random
from base64 import b64decode

import pytest

from ledger.core.crypto.merkle import compute_merkle_root, hash_children, hash_leaf
from ledger.core.crypto.merkle_proofs import (
    check_consistency,
    check_inclusion,
    compute_tree_root,
    make_node_reader,
    prove_consistency,
    prove_inclusion,
)
from ledger.errors import BadEvidence, InvalidInput
from tests.audit.proofs.support import SHARED_DATA_DIRECTORY, flip_bit, needs_shared_data

LEAVES = [hash_leaf(b"%d" % number) for number in range(1000)]
NODES = make_node_reader(LEAVES)
SMALL_SIZES = range(1, 34)


def is_accepted(check, *arguments):
    try:
        check(*arguments)
    except BadEvidence:
        return False
    return True


def generate_corrupted_proofs(proof):
    for index, each in enumerate(proof):
        yield [*proof[:index], flip_bit(each, index), *proof[index + 1 :]]
        yield [*proof[:index], *proof[index + 1 :]]
    yield [*proof, LEAVES[0]]


@needs_shared_data
def test_transparency_dev_vectors_give_expected_results():
    files, mismatches = sorted((SHARED_DATA_DIRECTORY / "merkle").rglob("*.json")), []
    for file in files:
        case = json.loads(file.read_bytes())
        proof = [b64decode(each) for each in case["proof"] or []]
        hashes = {name: b64decode(case.get(name) or "") for name in ("leafHash", "root", "root1", "root2")}
        if "leafIdx" in case:
            is_valid = is_accepted(
                check_inclusion, proof, hashes["leafHash"], case["leafIdx"], case["treeSize"], hashes["root"]
            )
        else:
            is_valid = is_accepted(
                check_consistency, proof, case["size1"], hashes["root1"], case["size2"], hashes["root2"]
            )
        if is_valid == case["wantErr"]:
            mismatches.append(file.name)
    assert (len(files), mismatches) == (196, [])


def test_inclusion_proofs_of_small_trees_verify_unless_corrupted():
    for size in SMALL_SIZES:
        root = compute_merkle_root(LEAVES[:size])
        for index in range(size):
            proof = prove_inclusion(NODES, index, size)
            accepted = [
                candidate
                for candidate in range(-1, size + 1)
                if is_accepted(check_inclusion, proof, LEAVES[index], candidate, size, root)
            ]
            assert accepted == [index]
            assert not is_accepted(check_inclusion, proof, LEAVES[index + 1], index, size, root)
            assert not is_accepted(check_inclusion, proof, LEAVES[index], index, size, flip_bit(root, 0))
            assert not any(
                is_accepted(check_inclusion, corrupted, LEAVES[index], index, size, root)
                for corrupted in generate_corrupted_proofs(proof)
            )


def test_consistency_proofs_of_small_trees_verify_unless_corrupted():
    for size in SMALL_SIZES:
        root = compute_merkle_root(LEAVES[:size])
        for old_size in range(1, size + 1):
            proof, old_root = prove_consistency(NODES, old_size, size), compute_merkle_root(LEAVES[:old_size])
            assert is_accepted(check_consistency, proof, old_size, old_root, size, root)
            assert not is_accepted(check_consistency, proof, old_size, flip_bit(old_root, 0), size, root)
            assert not is_accepted(check_consistency, proof, old_size, old_root, size, flip_bit(root, 0))
            assert not any(
                is_accepted(check_consistency, corrupted, old_size, old_root, size, root)
                for corrupted in generate_corrupted_proofs(proof)
            )


@pytest.mark.parametrize("seed", range(20))
def test_consistency_proof_fails_for_rewritten_history(seed):
    generator = random.Random(seed)
    size = generator.randint(1, len(LEAVES))
    old_size = generator.randint(1, size)
    rewritten = list(LEAVES)
    rewritten[generator.randrange(old_size)] = hash_leaf(b"other")
    for leaves in (LEAVES, rewritten):
        proof = prove_consistency(make_node_reader(leaves), old_size, size)
        is_valid = is_accepted(
            check_consistency,
            proof,
            old_size,
            compute_merkle_root(LEAVES[:old_size]),
            size,
            compute_merkle_root(leaves[:size]),
        )
        assert is_valid == (leaves is LEAVES)


@pytest.mark.parametrize("seed", range(20))
def test_proof_reads_logarithmic_number_of_nodes(seed):
    levels, reads = [LEAVES[0]], []  # all leaves are equal, so each height has one hash
    for _ in range(62):
        levels.append(hash_children(levels[-1], levels[-1]))

    def read_node(height, number):
        reads.append(height)
        return levels[height]

    generator = random.Random(seed)
    size = generator.randrange(10**7, 2**62)
    index = generator.randrange(size)
    proof = prove_inclusion(read_node, index, size)
    assert len(reads) <= 2 * size.bit_length()
    root = compute_tree_root(read_node, size)
    check_inclusion(proof, levels[0], index, size, root)
    check_consistency(
        prove_consistency(read_node, index + 1, size), index + 1, compute_tree_root(read_node, index + 1), size, root
    )


@pytest.mark.parametrize(
    ("prove", "argument", "size"), [(prove_inclusion, 3, 3), (prove_consistency, 0, 3), (prove_consistency, 4, 3)]
)
def test_proof_request_out_of_range_is_refused(prove, argument, size):
    with pytest.raises(InvalidInput):
        prove(NODES, argument, size)
