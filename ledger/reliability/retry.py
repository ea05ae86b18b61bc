"""Verify and retry, within a budget of attempts. An exhausted budget has its own result type."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypedDict

from ledger.client.agent import AsyncAgent, EventReference, Recorded
from ledger.client.blocking import Agent
from ledger.client.recordable import replace_if_unrecordable
from ledger.errors import InvalidInput, LedgerError
from ledger.reliability.detection import Detection
from ledger.reliability.step import ExecutionMode, Function, Step, get_step_name
from ledger.reliability.verifiers import Judgement, Verifier

MAX_BUDGET = 1000


@dataclass(frozen=True)
class Attempt[A, B]:
    """One run of the step, with the verifier's score and feedback."""

    number: int  # from 1
    input: A
    output: B | None  # None if the step raised
    score: float
    threshold: float
    feedback: str
    error: Exception | None
    evidence: Recorded | None  # the verdict on it, if there is a ledger


class EvidenceOptions(TypedDict):
    confidence: float
    depends_on: list[Recorded]


@dataclass(frozen=True)
class Accepted[A, B]:
    """The `output` that the verifier accepted, and all `attempts`."""

    output: B
    attempts: list[Attempt[A, B]]

    @property
    def support(self) -> EvidenceOptions:
        """For `agent.propose(..., **result.support)`: the gate's quality check then judges the verifier's score."""
        last = self.attempts[-1]
        return {"confidence": last.score, "depends_on": [last.evidence] if last.evidence else []}


@dataclass(frozen=True)
class Exhausted[A, B]:
    """No attempt was accepted. It has no `output`, and it is false."""

    attempts: list[Attempt[A, B]]

    def __bool__(self) -> bool:
        return False


class BudgetExhausted(LedgerError):
    """No attempt of an `or_raise()` step was accepted. `result` has the attempts."""

    def __init__(self, message: str, result: Exhausted[Any, Any]) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


class VerifiedStep[A, B](Step[A, Accepted[A, B] | Exhausted[A, B]]):
    def or_raise(self) -> Step[A, B]:
        """A step that gives the accepted output or raises BudgetExhausted, to compose with others."""

        async def run_step(mode: ExecutionMode, value: A) -> B:
            result = await self.body(mode, value)
            if isinstance(result, Exhausted):
                raise BudgetExhausted(f"no attempt passed: {self.contract}", result)
            return result.output

        return Step(run_step, self.contract)


def verify_and_retry[A, B](
    step: Function[A, B],
    verifier: Verifier[A, B],
    *,
    threshold: float | Detection = 1.0,
    budget: int = 3,
    refine: Callable[[A, Attempt[A, B]], Awaitable[A]] | Callable[[A, Attempt[A, B]], A] | None = None,
    relax: float = 0.0,
    retry_on: tuple[type[Exception], ...] = (),
    agent: Agent | AsyncAgent | None = None,
    depends_on: Iterable[EventReference | str] = (),
) -> VerifiedStep[A, B]:
    """Build a step that retries until a verifier accepts its output.

    Args:
        step: The function to run.
        verifier: Scores each output against the original input.
        threshold: The lowest accepted score. A Detection also adds its measurements to the contract.
        budget: The maximum number of attempts, from 1 to 1,000.
        refine: Called as `refine(original input, attempt)` after a rejection; returns the next input.
        relax: The amount by which the threshold drops after each rejection.
        retry_on: The exception types that count as a rejection. Others propagate.
        agent: If given, records each attempt and verdict as evidence that depends on the previous one.
        depends_on: The evidence that the first attempt cites.

    Returns:
        A step that returns `Accepted` or `Exhausted`.

    Raises:
        InvalidInput: `budget`, `threshold` or `relax` is out of range.
    """
    first_threshold = threshold.threshold if isinstance(threshold, Detection) else threshold
    if not (isinstance(budget, int) and 1 <= budget <= MAX_BUDGET):
        raise InvalidInput(f"budget must be an integer from 1 to {MAX_BUDGET}, got {budget!r}")
    if not 0 <= first_threshold <= 1 or not 0 <= relax <= 1:
        raise InvalidInput(f"threshold and relax must be between 0 and 1, got {first_threshold} and {relax}")
    causes = list(depends_on)

    async def run_step(mode: ExecutionMode, original: A) -> Accepted[A, B] | Exhausted[A, B]:
        chain = _EvidenceChain(agent, mode, get_step_name(step), get_step_name(verifier), causes)
        attempts: list[Attempt[A, B]] = []
        for number in range(1, budget + 1):
            value = await mode.call_function(refine, original, attempts[-1]) if refine and attempts else original
            attempt_threshold = max(round(first_threshold - relax * (number - 1), 12), 0.0)
            output: Any = None
            error = None
            try:
                output = await mode.call_function(step, value)
            except Exception as raised:
                error = raised
            await chain.record_attempt(number, value, repr(error) if error else output)
            if error and not isinstance(error, retry_on):
                raise error
            judgement = (
                Judgement(0.0, repr(error))
                if error
                else _parse_judgement(await mode.call_function(verifier, original, output))
            )
            accepted = error is None and judgement.score >= attempt_threshold
            evidence = await chain.record_verdict(number, judgement, attempt_threshold, accepted)
            attempts.append(
                Attempt(number, value, output, judgement.score, attempt_threshold, judgement.feedback, error, evidence)
            )
            if accepted:
                return Accepted(output, attempts)
        return Exhausted(attempts)

    quality = threshold.format_summary() if isinstance(threshold, Detection) else "quality not measured"
    relaxing = f", less {relax:g} after each rejection" if relax else ""
    contract = f"{get_step_name(step)}, checked by {get_step_name(verifier)} at {first_threshold:g}{relaxing}"
    return VerifiedStep(run_step, f"{contract}, in up to {budget} attempts ({quality})")


def _parse_judgement(result: object) -> Judgement:
    score, feedback = result if isinstance(result, Judgement) else (result, "")
    if not isinstance(score, Real) or not 0 <= float(score) <= 1:
        raise InvalidInput(f"a verifier must return a bool, a score in [0, 1] or a Judgement, got {score!r:.60}")
    return Judgement(float(score), feedback)


class _EvidenceChain:
    """One run's evidence, as a chain. Feedback may quote the output, so it goes to the payload store."""

    def __init__(
        self,
        agent: Agent | AsyncAgent | None,
        mode: ExecutionMode,
        step: str,
        verifier: str,
        causes: list[EventReference | str],
    ) -> None:
        inner = agent.inner if isinstance(agent, Agent) else agent
        self._agent = inner.with_wait_strategy(mode.wait_strategy) if inner else None
        self._names = {"step": step, "verifier": verifier}
        self._dependencies = causes

    async def record_attempt(self, number: int, value: object, output: object) -> None:
        rationale = f"Attempt {number} of {self._names['step']}"
        if self._agent:
            await self._record_evidence(
                rationale,
                type="derivation",
                input=replace_if_unrecordable(value),
                output=replace_if_unrecordable(output),
            )

    async def record_verdict(
        self, number: int, judgement: Judgement, threshold: float, accepted: bool
    ) -> Recorded | None:
        return await self._record_evidence(
            f"{self._names['verifier']} {'accepted' if accepted else 'rejected'} attempt {number}",
            type="measurement",
            confidence=judgement.score,
            output=replace_if_unrecordable(judgement.feedback or None),
            metadata={**self._names, "attempt": number, "threshold": threshold, "accepted": accepted},
        )

    async def _record_evidence(self, rationale: str, **fields: Any) -> Recorded | None:
        if self._agent is None:
            return None
        recorded = await self._agent.record(rationale, depends_on=self._dependencies, **fields)
        self._names.setdefault("run", recorded.id)  # the run id is the id of its first attempt
        self._dependencies = [recorded]
        return recorded
