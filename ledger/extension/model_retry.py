"""Prompts a model until its reply is valid. `verify_and_retry` runs the loop and records the evidence."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ledger.client.agent import EventReference, Recorded
from ledger.client.blocking import Agent
from ledger.errors import InvalidInput
from ledger.extension.models import Model
from ledger.reliability import Attempt, Judgement, verify_and_retry


@dataclass(frozen=True)
class ModelResult[T]:
    value: T | None  # None if the budget ran out
    attempt_count: int
    feedback: str  # of the last attempt
    evidence: list[Recorded]  # the last verdict


@dataclass(frozen=True)
class ModelRetryClient:
    agent: Agent
    model: Model | None
    budget: int

    def request_value[T](
        self, stage: str, prompt: str, parse_reply: Callable[[str], T], depends_on: Iterable[EventReference] = ()
    ) -> ModelResult[T]:
        """Prompt until `parse_reply` accepts a reply. Its InvalidInput message goes into the next prompt."""
        if (model := self.model) is None:
            raise InvalidInput(f"to {stage}, the toolbox needs a model: an OpenAIModel, or any function of a prompt")
        parsed_values: list[T] = []

        def call_model(text: str) -> str:
            return model(text)

        def verify_reply(_: str, reply: str) -> Judgement:
            try:
                parsed_values.append(parse_reply(reply))
            except InvalidInput as error:
                return Judgement(0.0, str(error))
            return Judgement(1.0, "")

        call_model.__name__, verify_reply.__name__ = stage, parse_reply.__name__
        verified_step = verify_and_retry(
            call_model,
            verify_reply,
            budget=self.budget,
            refine=_build_retry_prompt,
            agent=self.agent,
            depends_on=depends_on,
        )
        attempts = verified_step(prompt).attempts
        last = attempts[-1]
        return ModelResult(
            parsed_values[0] if parsed_values else None,
            len(attempts),
            last.feedback,
            [last.evidence] if last.evidence else [],
        )


def _build_retry_prompt(prompt: str, attempt: Attempt[str, str]) -> str:
    return f"{prompt}\n\nYour last reply was:\n{attempt.output}\n\nIt was refused:\n{attempt.feedback}\n\nCorrect it."
