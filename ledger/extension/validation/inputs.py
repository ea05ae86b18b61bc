"""Seeded inputs for property tests."""

import json
import subprocess
import sys
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

from ledger.errors import InvalidInput

_TIMEOUT_SECONDS = 60


def generate_inputs(schema: dict[str, Any], seed: int, count: int) -> list[dict[str, Any]]:
    """Generate up to `count` inputs, with only the arguments that `schema` names."""
    properties = {name: {} for name in schema.get("required", ())} | schema.get("properties", {})
    restrictions = {"additionalProperties": False, "properties": properties} if properties else {}
    inputs: list[dict[str, Any]] = json.loads(
        _run_generator(json.dumps([schema | restrictions | {"type": "object"}, seed, count]))
    )
    return inputs


@lru_cache(maxsize=32)
def _run_generator(request: str) -> str:
    """Use a subprocess, because Hypothesis draws constants from loaded modules and writes to the working directory."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("generator.py"))]
    with tempfile.TemporaryDirectory() as directory:
        try:
            result = subprocess.run(
                command, input=request, cwd=directory, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise InvalidInput(f"no inputs could be generated from input_schema in {_TIMEOUT_SECONDS} s") from None
    if result.returncode:
        raise InvalidInput(f"no inputs can be generated from input_schema: {result.stderr.strip()[-300:]}")
    return result.stdout
