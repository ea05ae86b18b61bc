from decimal import Decimal

import pytest

from ledger.core.format.values import decode_canonical, encode_canonical
from ledger.errors import InvalidInput


@pytest.mark.parametrize(
    ("literal", "expected"), [("1E+2", "100"), ("40.00", "40"), ("-0.0", "0"), ("1.10", "1.1"), ("10E+39", "1E+40")]
)
def test_decimal_has_canonical_form(literal, expected):
    assert str(decode_canonical(encode_canonical(Decimal(literal)))) == expected


def test_exponential_expansion_of_shared_references_is_refused():
    value = [0]
    for _ in range(60):
        value = [value, value]
    with pytest.raises(InvalidInput, match="limit"):
        encode_canonical(value)


def test_shared_references_within_limit_are_encoded():
    value = [[0] * 400] * 400
    assert decode_canonical(encode_canonical(value)) == value
