"""Whether two JSON values are the same answer."""

import math
from typing import Any


def is_json_equal(left: Any, right: Any) -> bool:
    """True is not 1. Integers are exact, and fractions may differ by rounding."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(is_json_equal, left, right, strict=False))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(is_json_equal(value, right[key]) for key, value in left.items())
    if {type(left), type(right)} in ({float}, {int, float}):
        try:
            return math.isclose(left, right, rel_tol=1e-9, abs_tol=1e-12)
        except OverflowError:
            return False
    return type(left) is type(right) and bool(left == right)
