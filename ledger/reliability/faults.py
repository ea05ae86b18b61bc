"""Fault injection, to see what a workflow does when one of its steps goes wrong."""

import random
from collections.abc import Callable

from ledger.core.format.values import encode_canonical
from ledger.errors import InvalidInput
from ledger.reliability.step import ExecutionMode, Function, Step, get_step_name


def inject_faults[A, B](
    step: Function[A, B], corrupt: Callable[[B], B], *, rate: float, systematic: bool = False, seed: int = 0
) -> Step[A, B]:
    """Corrupt a fraction of a function's outputs.

    Args:
        step: The function.
        corrupt: Maps a correct output to a faulty one, or raises.
        rate: The fraction of outputs to corrupt.
        systematic: If true, the same inputs fail every time. Otherwise calls fail independently.
        seed: The random seed.

    Returns:
        The step with faults.

    Raises:
        InvalidInput: `rate` is outside [0, 1].
    """
    if not 0 <= rate <= 1:
        raise InvalidInput(f"rate must be between 0 and 1, got {rate}")
    generator = random.Random(seed)

    async def run_step(mode: ExecutionMode, value: A) -> B:
        is_faulty = (random.Random(encode_canonical([seed, value])) if systematic else generator).random() < rate
        output: B = await mode.call_function(step, value)
        return corrupt(output) if is_faulty else output

    return Step(run_step, f"{get_step_name(step)} with {rate:.0%} {'systematic' if systematic else 'random'} faults")
