"""Counts how many of a real model's tools pass validation: `python -m benchmarks.synthesis MODEL BASE_URL`."""

from typing import Any

import click

import ledger
from benchmarks.environment import AGENT, Environment
from ledger.extension import Capability, Exposure, OpenAIModel, Toolbox, compute_statistics

INTEGER, STRING, BOOLEAN = ({"type": name} for name in ("integer", "string", "boolean"))
INTEGERS = {"type": "array", "items": INTEGER}
_SCHEMAS: dict[type, dict[str, Any]] = {int: INTEGER, str: STRING, bool: BOOLEAN, list: INTEGERS}
_VISIBLE_EXAMPLE_COUNT = 2  # the other examples are hidden from the model

# name, arguments, description, and examples as (*inputs, output)
SPECS: list[tuple[str, str, str, list[tuple[Any, ...]]]] = [
    ("add", "a b", "Return the sum of a and b.", [(1, 2, 3), (5, 5, 10), (-4, 1, -3), (0, 0, 0), (70, 8, 78)]),
    ("square", "n", "Return n squared.", [(3, 9), (4, 16), (0, 0), (-5, 25), (12, 144)]),
    ("is_even", "n", "Return whether n is even.", [(2, True), (7, False), (0, True), (-3, False), (98, True)]),
    ("larger", "a b", "Return the larger of a and b.", [(1, 2, 2), (9, 4, 9), (-1, -6, -1), (3, 3, 3), (0, 8, 8)]),
    ("factorial", "n", "Return the factorial of n.", [(3, 6), (5, 120), (0, 1), (1, 1), (7, 5040)]),
    ("fibonacci", "n", "Return Fibonacci number n, where number 0 is 0.", [(6, 8), (1, 1), (0, 0), (2, 1), (10, 55)]),
    ("gcd", "a b", "Return the greatest common divisor.", [(12, 18, 6), (7, 5, 1), (9, 0, 9), (8, 8, 8), (21, 14, 7)]),
    ("is_prime", "n", "Return whether n is prime.", [(7, True), (8, False), (1, False), (2, True), (49, False)]),
    ("digit_sum", "n", "Return the sum of the digits of n.", [(12, 3), (905, 14), (0, 0), (7, 7), (1111, 4)]),
    ("clamp", "n low high", "Limit n to the range from low to high.",
     [(5, 0, 3, 3), (2, 0, 3, 2), (-1, 0, 3, 0), (4, 4, 4, 4), (9, 1, 20, 9)]),
    ("reverse_text", "text", "Return text reversed.", [("abc", "cba"), ("no", "on"), ("", ""), ("a b!", "!b a")]),
    ("shout", "text", "Return text in upper case.", [("hi", "HI"), ("a1", "A1"), ("", ""), ("Mixed up", "MIXED UP")]),
    ("count_words", "text", "Count the words in text.", [("a b c", 3), ("one", 1), ("", 0), (" two  words ", 2)]),
    ("count_vowels", "text", "Count the vowels in text, in either case.",
     [("tea", 2), ("Ox", 1), ("", 0), ("rhythm", 0), ("AEIOU aeiou", 10)]),
    ("is_palindrome", "text", "Return whether text reads the same backwards.",
     [("noon", True), ("moon", False), ("", True), ("aba", True), ("abca", False)]),
    ("initials", "text", "Join the first letter of each word, in upper case.",
     [("read only memory", "ROM"), ("a b", "AB"), ("", ""), ("Single", "S")]),
    ("slug", "text", "Join the words of text with hyphens, in lower case.",
     [("Big Sale", "big-sale"), ("x", "x"), ("A  B C", "a-b-c"), ("", "")]),
    ("total", "numbers", "Return the sum of numbers.", [([1, 2], 3), ([4, 4, 4], 12), ([], 0), ([-3, 1], -2)]),
    ("spread", "numbers", "Return the largest number minus the smallest.",
     [([1, 5], 4), ([7, 2, 4], 5), ([3], 0), ([-2, 8, 0], 10)]),
    ("evens", "numbers", "Return the even numbers, in order.",
     [([1, 2, 4], [2, 4]), ([3], []), ([], []), ([8, 0, -2, 5], [8, 0, -2])]),
    ("distinct", "numbers", "Drop repeated numbers, keeping the first of each in order.",
     [([1, 1, 2], [1, 2]), ([3, 2, 3], [3, 2]), ([], []), ([9, 1, 9, 5, 1], [9, 1, 5])]),
    ("running_total", "numbers", "Return the cumulative sums of numbers.",
     [([1, 2, 3], [1, 3, 6]), ([5], [5]), ([], []), ([2, -2, 7], [2, 0, 7])]),
]  # fmt: skip


def build_capability(name: str, arguments: str, description: str, rows: list[tuple[Any, ...]]) -> Capability:
    names = arguments.split()
    examples = [{"input": dict(zip(names, row[:-1], strict=True)), "output": row[-1]} for row in rows]
    properties = {argument: _SCHEMAS[type(value)] for argument, value in zip(names, rows[0], strict=False)}
    interface = {
        "input_schema": {"type": "object", "properties": properties, "required": names},
        "output_schema": _SCHEMAS[type(rows[0][-1])],
        "examples": examples[:_VISIBLE_EXAMPLE_COUNT],
        "hidden_examples": examples[_VISIBLE_EXAMPLE_COUNT:],
    }
    return Capability(name, description, interface, exposure=Exposure(scope=0, irreversibility=0, sensitivity=0))


@click.command()
@click.argument("name", metavar="MODEL")
@click.argument("base_url")
@click.option("--api-key", envvar="LEDGER_MODEL_KEY", help="If the endpoint needs one.")
@click.option("--budget", default=3, show_default=True, help="Attempts for each tool.")
@click.option("--max-tokens", default=128, show_default=True)
@click.option("--temperature", default=0.2, show_default=True)
def main(name: str, base_url: str, api_key: str | None, budget: int, max_tokens: int, temperature: float) -> None:
    """Synthesize each tool on a temporary ledger, and print the registry's statistics."""
    model = OpenAIModel(name, base_url, api_key=api_key, max_tokens=max_tokens, temperature=temperature, seed=0)
    with (
        Environment(None, "") as environment,
        environment.create_ledger() as client,
        Toolbox(client, AGENT, model=model, budget=budget) as toolbox,
    ):
        for spec in SPECS:
            try:
                click.echo(f"passed  {spec[0]}: {toolbox.synthesize(build_capability(*spec)).dossier.code!r}")
            except ledger.Refused as refusal:
                click.echo(f"refused {spec[0]}: {str(refusal)[:200]!r}")
        click.echo(compute_statistics(toolbox.registry))


if __name__ == "__main__":
    main()
