"""Scripted models, and small capabilities for them to implement."""

from dataclasses import replace

from ledger.extension import Capability, Exposure

ZERO_EXPOSURE = Exposure(scope=0, irreversibility=0, sensitivity=0)
NUMBERS_SCHEMA = {"type": "object", "properties": {"numbers": {"type": "array"}}, "required": ["numbers"]}

MEAN_CODE = "def mean(numbers):\n    return sum(numbers) / len(numbers)\n"  # fails on an empty list
WRONG_MEAN_CODE = "def mean(numbers):\n    return 2\n"  # fits the example that the model sees
DOUBLED_CODE = "def doubled(numbers):\n    return 2 * mean(numbers)\n"
SIZE_CODE = "def size(numbers):\n    return len(numbers)\n"


def make_numeric_capability(name, description, visible_output, hidden_output, **options):
    interface = {
        "input_schema": NUMBERS_SCHEMA,
        "output_schema": {"type": "number"},
        "examples": [{"input": {"numbers": [1, 3]}, "output": visible_output}],
        "hidden_examples": [{"input": {"numbers": [7001, 7002, 7006]}, "output": hidden_output}],
    }
    return Capability(name, description, interface, domain="maths", exposure=ZERO_EXPOSURE, **options)


MEAN = make_numeric_capability("mean", "The arithmetic mean of some numbers", 2, 7003)
RISKY_MEAN = replace(MEAN, exposure=Exposure())
DOUBLED = make_numeric_capability("doubled", "Twice an average", 4, 14006, dependencies=["mean"])
SIZE = make_numeric_capability("size", "Count how many items a list has", 2, 3)


class ScriptedModel:
    def __init__(self, *replies):
        self.replies, self.prompts = list(replies), []

    def __call__(self, prompt):
        self.prompts.append(prompt)
        return f"Here it is:\n```\n{self.replies.pop(0)}\n```"
