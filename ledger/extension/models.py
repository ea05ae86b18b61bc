"""A model is any function from a prompt to its reply."""

import json
import os
import re
from collections.abc import Callable
from typing import Any

from ledger.errors import InvalidInput, Unavailable
from ledger.extras import require_extra

Model = Callable[[str], str]

_FENCED_BLOCK = re.compile(r"^```[ \t]*\w*[ \t\r]*\n(.*?)(?:^```|\Z)", re.DOTALL | re.MULTILINE)


class OpenAIModel:
    """A model behind any endpoint that implements OpenAI's chat API.

    Args:
        name: The model's name.
        base_url: The endpoint. If it is given, $OPENAI_API_KEY is not sent.
        api_key: The endpoint's key.
        timeout: Seconds for each request.
        **options: Extra request fields, such as `max_tokens`.

    Raises:
        InvalidInput: None of `base_url`, `api_key` and $OPENAI_API_KEY is set.
    """

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 300,
        **options: Any,
    ) -> None:
        with require_extra("extension"):
            import openai

        self.name, self._options = name, options
        # $OPENAI_API_KEY is for the environment's own endpoint, and must not follow a `base_url` elsewhere.
        key = api_key or ("none" if base_url else os.environ.get("OPENAI_API_KEY"))
        if not key:
            raise InvalidInput("give the model a base_url or an api_key, or set $OPENAI_API_KEY")
        self._client = openai.OpenAI(base_url=base_url, api_key=key, timeout=timeout)

    def __call__(self, prompt: str) -> str:
        """Return the reply to `prompt`. Raises Unavailable if the request fails."""
        import openai

        try:
            reply = self._client.chat.completions.create(
                model=self.name, messages=[{"role": "user", "content": prompt}], **self._options
            )
        except openai.OpenAIError as error:
            raise Unavailable(f"the model {self.name} at {self._client.base_url} did not answer: {error}") from error
        return (reply.choices[0].message.content or "") if reply.choices else ""


def extract_code_block(reply: str) -> str:
    """The first fenced block of a reply, or else all of it."""
    if not isinstance(reply, str):
        raise InvalidInput(f"a model returns a string, and this one returned a {type(reply).__name__}")
    fenced = _FENCED_BLOCK.search(reply)
    return (fenced[1] if fenced else reply).strip() + "\n"


def parse_json_object(reply: str) -> dict[str, Any]:
    try:
        parsed = json.loads(extract_code_block(reply))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InvalidInput(f"the reply is not JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise InvalidInput("the reply is not a JSON object")
    return parsed
