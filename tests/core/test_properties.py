"""The tree, globs, coordinates and values, each against an independent reference."""

import re
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from hashlib import sha256
from itertools import product

import pytest
import rfc8785
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from ledger.core import coordinates
from ledger.core.crypto.merkle import Tree, hash_leaf
from ledger.core.format import values
from ledger.core.format.events import Home
from ledger.core.globs import matches_glob
from ledger.core.ownership import find_home_zone
from ledger.errors import InvalidInput

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def make_nested_strategy(leaves, keys):
    return st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=12)


JSON_SCALARS = st.none() | st.booleans() | st.integers(1 - 2**53, 2**53 - 1) | st.text()
FINITE_FLOATS = st.floats(allow_nan=False, allow_infinity=False)
TAGGED_VALUES = st.one_of(
    st.integers(), st.floats(allow_nan=False), st.binary(), st.datetimes(), st.dates(), st.times(), st.timedeltas(),
    st.decimals(allow_nan=False), st.uuids(), st.sets(st.integers()),
)  # fmt: skip


def compute_reference_root(leaves):
    """A direct transcription of RFC 6962, 2.1."""
    if len(leaves) <= 1:
        return sha256(b"\0" + leaves[0] if leaves else b"").digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + compute_reference_root(leaves[:split]) + compute_reference_root(leaves[split:])).digest()


@settings(SEEDED, max_examples=30)
@given(st.lists(st.integers(0, 9) | st.integers(0, 400), max_size=6))
def test_incremental_tree_matches_rfc_6962_for_any_batch_sizes(batches):
    tree, leaves, nodes = Tree(), [], []
    for size in batches:
        new = [number.to_bytes(4) for number in range(len(leaves), len(leaves) + size)]
        leaves += new
        nodes += tree.extend([hash_leaf(each) for each in new])
        assert tree.compute_root() == compute_reference_root(leaves)
    full = [(height, number) for height in range(8, 13) for number in range(len(leaves) >> height)]
    assert sorted(nodes) == [(h, n, compute_reference_root(leaves[n << h : n + 1 << h])) for h, n in full]


def list_strings(alphabet, max_length):
    return ["".join(letters) for length in range(max_length + 1) for letters in product(alphabet, repeat=length)]


def test_small_globs_agree_with_regular_expressions():
    names = list_strings("a[", 5)
    for pattern in list_strings("a[*", 5):
        expression = re.compile(".*".join(map(re.escape, pattern.split("*"))))
        assert [name for name in names if matches_glob(pattern, name)] == list(filter(expression.fullmatch, names))
    assert not matches_glob("*a" * 400 + "*b*", "a" * 1024)  # backtracking would never finish


def test_pattern_with_most_literal_characters_owns_name():
    owns = [[], ["doc/*"], ["doc/legal/*", "doc/*"]]
    homes = [Home(zone=f"G1.U1.P1.Z{number}", owns=each) for number, each in enumerate(owns)]
    assert [find_home_zone(homes, name)[-1] for name in ("other", "doc/1", "doc/legal/1")] == ["0", "1", "2"]


def test_pattern_containment_equals_superset_of_matches():
    def format_coordinate(parts):
        return ".".join(letter + part for letter, part in zip("GUP", parts, strict=False))

    all_coordinates = [format_coordinate(parts) for parts in product("123", repeat=3)]
    patterns = [format_coordinate(parts) for parts in list_strings("12*", 3)[1:]]
    matched = {
        each: {coordinate for coordinate in all_coordinates if coordinates.matches_coordinate(each, coordinate)}
        for each in patterns
    }
    assert matched["G1.U*.P2"] == {"G1.U1.P2", "G1.U2.P2", "G1.U3.P2"}
    for outer, inner in product(patterns, repeat=2):
        assert coordinates.contains_pattern(outer, inner) == (matched[outer] >= matched[inner])


def test_coordinates_sort_numerically_and_have_canonical_form():
    assert coordinates.get_level_numbers("G1.U1.P1.Z1.A2") < coordinates.get_level_numbers("G1.U1.P1.Z1.A10")
    assert coordinates.parse_zone(" g1.u1.p1.z1\n") == "G1.U1.P1.Z1"
    for text in ("G01.U1.P1.Z1", "G1.U1.P1", "G1.U1.P1.Z*", "G\u0661.U1.P1.Z1", "G1.U1.P1.Z" + "9" * 10, None):
        with pytest.raises(InvalidInput):
            coordinates.parse_zone(text)


@SEEDED
@given(make_nested_strategy(JSON_SCALARS | FINITE_FLOATS, st.text() | st.sampled_from(["😀", "\ufb33"])))
def test_json_encoding_matches_rfc_8785_library(value):
    assert values.encode_canonical(value) == rfc8785.dumps(value)


@SEEDED
@given(
    make_nested_strategy(
        JSON_SCALARS | TAGGED_VALUES, st.text(max_size=2) | st.sampled_from(["$ledger:", "$ledger:bytes"])
    )
)
def test_value_round_trips(value):
    assert values.decode_canonical(values.encode_canonical(value)) == value


class Order(BaseModel):
    number: int


def test_encodings_are_equal_only_for_equal_values():
    noon = datetime(2027, 1, 1, 12, tzinfo=UTC)
    groups = [
        [{"a": 1, "😀": 2}, {"😀": 2, "a": 1}], [0, 0.0, -0.0], [False], [None], [float("nan")], ["nan"], [1e21],
        [2**63], [2**63 + 1], ["\0"], [""], [b"\0"], ["AA=="], [{"$ledger:bytes": "AA=="}],
        [noon, noon.astimezone(timezone(timedelta(hours=9)))], [noon.replace(tzinfo=None)], [noon.isoformat()],
        [Decimal("1.10"), Decimal("1.1")], [Decimal("1.1" + "0" * 40 + "1")], [Order(number=1), {"number": 1}],
    ]  # fmt: skip
    encodings = [{values.encode_canonical(value) for value in group} for group in groups]
    assert [len(each) for each in encodings] == [1] * len(groups)
    assert len(set.union(*encodings)) == len(groups)


def make_cyclic_list():
    value = []
    value += [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: "\ud800", "surrogate"),
        (lambda: {"\ud800": 1}, "surrogate"),
        (lambda: {1: 1}, "keys are strings"),
        (object, "type object"),
        (make_cyclic_list, "contains itself"),
        (lambda: 1 << 10_000_000, "limit"),
        (lambda: "x" * values.MAX_VALUE_BYTES, "limit"),
        (lambda: datetime.min.replace(tzinfo=timezone(timedelta(hours=9))), "calendar"),
    ],
)
def test_unsupported_value_is_refused_with_cause(make, cause):
    with pytest.raises(InvalidInput, match=cause):
        values.encode_canonical(make())


def test_wide_value_is_encoded_without_quadratic_work():
    value = {f"é{number}": [number] for number in range(100_000)}  # quadratic work would exceed the test timeout
    assert values.decode_canonical(values.encode_canonical(value)) == value
