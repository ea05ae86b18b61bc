"""A script: reads a schema, a seed and a count as JSON, and prints inputs that fit the schema."""

import json
import sys
from typing import Any

from ledger.extras import require_extra

with require_extra("extension"):
    import hypothesis
    from hypothesis_jsonschema import from_schema


def generate_inputs(schema: dict[str, Any], seed: int, count: int) -> list[Any]:
    inputs: list[Any] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(from_schema(schema))
    def collect_input(value: Any) -> None:
        inputs.append(value)

    collect_input()
    return inputs


if __name__ == "__main__":
    try:
        json.dump(generate_inputs(*json.load(sys.stdin)), sys.stdout)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}"[:300])
