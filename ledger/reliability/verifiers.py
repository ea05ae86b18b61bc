"""Verifiers. One is any function of a step's input and output that gives a bool, a score in [0, 1] or a Judgement."""

import re
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, cast

from ledger.core.format.values import encode_canonical
from ledger.errors import InvalidInput
from ledger.reliability.step import ExecutionMode, Function, Step, get_step_name

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_WORD = re.compile(r"\d+(?:[.,]\d+)*|\w+")
_SUPPORTED_SHARE = 0.8  # of a sentence's longer words


class Judgement(NamedTuple):
    """A verifier's score in [0, 1], with feedback on what was wrong."""

    score: float
    feedback: str = ""  # what was wrong, for `refine` to use


Score = bool | float | Judgement
type Verifier[A, B] = Callable[[A, B], Awaitable[Score]] | Callable[[A, B], Score]


def self_consistency[A, B](
    sample: Function[A, B], samples: int, *, key: Callable[[B], Hashable] = encode_canonical
) -> Verifier[A, B]:
    """Build a verifier that compares the output with further samples.

    Args:
        sample: Produces another answer for the same input.
        samples: The number of further samples.
        key: Answers with equal keys agree.

    Returns:
        A verifier whose score is the fraction of samples that agree.

    Raises:
        InvalidInput: `samples` is less than 1.
    """
    if samples < 1:
        raise InvalidInput(f"samples must be at least 1, got {samples}")

    async def verify_output(mode: ExecutionMode, value: A, output: B) -> Judgement:
        others: list[B] = await mode.gather_results(partial(mode.call_function, sample, value) for _ in range(samples))
        agreeing = [key(other) for other in others].count(key(output))
        return Judgement(agreeing / samples, f"{agreeing} of {samples} other samples agree")

    return _make_verifier_step(verify_output, f"self-consistency over {samples} samples of {get_step_name(sample)}")


def conforms_to(schema: Mapping[str, Any]) -> Verifier[Any, Any]:
    """Build a verifier that checks the output's format, not its correctness.

    Args:
        schema: A JSON Schema, in draft 2020-12 unless `$schema` names another.

    Returns:
        A verifier whose score is 1 if the output is valid, and otherwise 0.

    Raises:
        InvalidInput: `schema` is not a JSON Schema.
    """
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    draft = validator_for(schema, Draft202012Validator)  # another draft would skip the keywords that it does not know
    try:
        draft.check_schema(dict(schema))
    except SchemaError as error:
        raise InvalidInput(f"schema is not a JSON Schema: {error.message}") from None
    validator = draft(dict(schema), registry=Registry())  # an empty registry fetches no remote $ref

    def schema_check(_: object, output: Any) -> Judgement:
        errors = [f"{error.json_path}: {error.message}" for error in validator.iter_errors(output)]
        return Judgement(float(not errors), "; ".join(errors[:5]))

    return schema_check


def grounded_in[A](retrieve: Function[A, Iterable[str]]) -> Verifier[A, str]:
    """Build a verifier that compares the output's words with retrieved passages.

    It detects invented names and numbers, but not a negated or reversed claim.

    Args:
        retrieve: Returns the passages for an input.

    Returns:
        A verifier whose score is the fraction of sentences whose numbers, and 80% of whose longer words, are in one
        passage.
    """

    async def verify_output(mode: ExecutionMode, value: A, output: str) -> Judgement:
        retrieved = await mode.call_function(retrieve, value)
        passages = [_extract_words(passage) for passage in ([retrieved] if isinstance(retrieved, str) else retrieved)]
        sentences = [sentence for sentence in _SENTENCE_END.split(output) if _extract_words(sentence)]
        unsupported = [
            each
            for each in sentences
            if not any(_is_supporting_passage(passage, _extract_words(each)) for passage in passages)
        ]
        score = 1 - len(unsupported) / len(sentences) if sentences else 0.0
        return Judgement(score, f"Not in the sources: {' '.join(unsupported)}" if unsupported else "")

    return _make_verifier_step(verify_output, f"grounding in {get_step_name(retrieve)}")


def _make_verifier_step(body: Callable[..., Coroutine[Any, Any, Judgement]], contract: str) -> Verifier[Any, Any]:
    """A step of two arguments, so that what it calls runs in its caller's mode."""
    return cast(Verifier[Any, Any], Step(body, contract))


def _extract_words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _is_supporting_passage(passage: set[str], sentence: set[str]) -> bool:
    numbers = {word for word in sentence if word[0].isdigit()}
    content = {word for word in sentence if len(word) > 3} or sentence
    return numbers <= passage and len(content & passage) >= _SUPPORTED_SHARE * len(content)
