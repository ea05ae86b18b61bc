"""Validates HumanEval's reference solutions, and a seeded wrong version of each.

    python -m tests.extension.sandbox.humaneval HumanEval.jsonl

A spec's examples are the calls that the task's own test makes, and every second one is hidden. A changed solution
counts as wrong only if that test fails it. All of the data set's code runs in the sandbox.
"""

import ast
import json
import random
import sys
from pathlib import Path
from typing import NamedTuple

from ledger.extension.sandbox import Sandbox, ToolError
from ledger.extension.spec import ToolSpec
from ledger.extension.validation import Report, validate
from tests.extension.sandbox.support import make_spec

RECORDER = """
import copy, inspect, json, random

def plain(value):
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("an object's keys must be strings")
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    json.dumps(value, allow_nan=False)
    return value

def record(code, test, name):
    scope, calls = {}, []
    exec(code + "\\n" + test, scope)

    def candidate(*arguments):
        given = copy.deepcopy(dict(inspect.signature(scope[name]).bind(*arguments).arguments))
        output = scope[name](*arguments)
        calls.append({"input": given, "output": copy.deepcopy(output)})
        return output

    random.seed(0)
    scope["check"](candidate)
    try:
        return {"examples": plain(calls)}
    except (TypeError, ValueError) as error:
        return {"not JSON": str(error)}
"""
TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
SWAPS = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.Mod: ast.FloorDiv},
    **{ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq},
    **{ast.And: ast.Or, ast.Or: ast.And, ast.In: ast.NotIn, ast.NotIn: ast.In},
}


class Outcome(NamedTuple):
    task: str
    not_json: str | None = None
    reference: Report | None = None
    wrong: Report | None = None


def read_tasks(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def run_task_test(task, code, seconds):
    with Sandbox(make_spec(name="record", limits={"seconds": seconds}), RECORDER) as sandbox:
        return sandbox.call({"code": code, "test": task["test"], "name": task["entry_point"]})


def infer_schema(values):
    return {"type": sorted({TYPES.get(type(value), "null") for value in values})}


def build_task_spec(task, examples):
    arguments = {name: infer_schema(each["input"][name] for each in examples) for name in examples[0]["input"]}
    return ToolSpec(
        name=task["entry_point"],
        description=task["prompt"],
        input_schema={"type": "object", "properties": arguments, "required": list(arguments)},
        output_schema=infer_schema(each["output"] for each in examples),
        examples=examples[::2],
        hidden_examples=examples[1::2],
    )


def mutate_node(node):
    """Apply one mutation to `node`. Returns whether any applies."""
    match node:
        case ast.BinOp(op=op) | ast.AugAssign(op=op) | ast.BoolOp(op=op) if type(op) in SWAPS:
            node.op = SWAPS[type(op)]()
        case ast.Compare(ops=[op, *_]) if type(op) in SWAPS:
            node.ops[0] = SWAPS[type(op)]()
        case ast.Constant(value=bool(value)):
            node.value = not value
        case ast.Constant(value=int(value)):
            node.value = value + 1
        case _:
            return False
    return True


def generate_mutants(task):
    """In seeded order. The last resort, for a solution with no operator or number, is to forget to return."""
    code = task["prompt"] + task["canonical_solution"]
    indexes = list(range(len(list(ast.walk(ast.parse(code))))))
    random.Random(task["task_id"]).shuffle(indexes)
    for index in indexes:
        tree = ast.parse(code)
        node = list(ast.walk(tree))[index]
        if getattr(node, "lineno", 0) > task["prompt"].count("\n") and mutate_node(node):
            yield ast.unparse(tree)
    yield task["prompt"] + task["canonical_solution"].replace("return ", "_ = ")


def is_rejected_by_task_test(task, code):
    try:
        run_task_test(task, code, seconds=10)
    except ToolError:
        return True
    return False


def evaluate_task(task):
    code = task["prompt"] + task["canonical_solution"]
    recorded = run_task_test(task, code, seconds=120)
    if "not JSON" in recorded:
        return Outcome(task["task_id"], not_json=recorded["not JSON"])
    contract = build_task_spec(task, recorded["examples"])
    wrong = next(each for each in generate_mutants(task) if is_rejected_by_task_test(task, each))
    return Outcome(task["task_id"], reference=validate(contract, code), wrong=validate(contract, wrong))


def main(path):
    tried = []
    for outcome in map(evaluate_task, read_tasks(path)):
        if outcome.not_json:
            print(f"{outcome.task} cannot be put in JSON: {outcome.not_json}", flush=True)
            continue
        tried.append(outcome)
        if not outcome.reference.passed:
            print(f"{outcome.task} was refused: {outcome.reference.feedback()}", flush=True)
        if outcome.wrong.passed:
            print(f"{outcome.task}: the wrong version passed", flush=True)
    hidden = sum(any(finding.hidden for finding in each.wrong.findings) for each in tried)
    print(f"Reference solutions passed: {sum(each.reference.passed for each in tried)} of {len(tried)}")
    print(f"Wrong versions refused: {sum(not each.wrong.passed for each in tried)} of {len(tried)}")
    print(f"Refused by hidden examples alone: {hidden}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
