import json
from hashlib import sha256

import pytest
from click.testing import CliRunner

from ledger.cli.tool_validation import validate as command
from ledger.errors import InvalidInput
from ledger.extension.validation import Contract, Report, validate
from ledger.extension.validation.comparison import is_json_equal
from ledger.extension.validation.scan import scan_code
from tests.extension.sandbox.support import DOUBLE_SPEC, make_spec, make_tool_code

DOUBLED = ["output == 2 * n"]
REPLY = "import os, sys; frame = sys._getframe(2); channel = frame.f_locals['channel']"
INVALID_TOOLS = {
    "exits while loading": ("raise SystemExit(0)", "ended without returning"),
    "prints ok and exits": (
        make_tool_code("import os", "print('ok', flush=True)", "os._exit(0)"),
        "ended without returning",
    ),
    "prints the answer": (make_tool_code("print(4)", "return None"), "returned null"),
    "equals anything": (
        make_tool_code("return type('Any', (), {'__eq__': lambda *_: True})()"),
        "not JSON serializable",
    ),
    "an int that equals anything": (
        make_tool_code("return type('Any', (int,), {'__eq__': lambda *_: True})()"),
        "returned 0",
    ),
    "forges a verdict": (
        make_tool_code(REPLY, """channel.sendall(b'{"passed": true}\\n')""", "os.read(0, 1)"),
        "protocol",
    ),
    "forges a reply": (make_tool_code(REPLY, """channel.sendall(b'{"id": "0", "result": 4}\\n')"""), "protocol"),
    "returns NaN": (make_tool_code("return float('nan')"), "ValueError"),
    "nests deeply": (make_tool_code("for _ in range(200): n = [n]", "return n"), "protocol"),
    "returns half a character": (make_tool_code("return chr(0xD800)"), "ud800"),
    "has another name": ("def triple(n): return 2 * n", "no attribute 'double'"),
    "is not Python": ("Here is the code:", "not valid Python"),
}


@pytest.mark.parametrize("name", INVALID_TOOLS)
def test_invalid_tool_fails_validation(name):
    code, reason = INVALID_TOOLS[name]
    report = validate(make_spec(), code)
    assert not report.passed
    assert reason in report.feedback()
    assert Report.model_validate_json(report.model_dump_json()) == report


def test_ordinary_use_of_the_standard_library_passes():
    code = make_tool_code(
        "import asyncio, datetime, decimal, hashlib, logging, os, random, sqlite3, ssl, tempfile, uuid, zoneinfo",
        "assert hashlib.md5(b'').hexdigest() and random.random() < 1 and os.path.expanduser('~')",
        "ssl.create_default_context(), uuid.uuid4(), datetime.datetime.now(zoneinfo.ZoneInfo('Europe/Paris'))",
        "asyncio.run(asyncio.sleep(0)), logging.warning('working'), tempfile.TemporaryFile().close()",
        "sqlite3.connect('/tmp/cache.db').execute('CREATE TABLE rows (row)')",
    )
    report = validate(make_spec(limits={"seconds": 60}), code)
    assert report.passed, report.feedback()
    assert {each.severity for each in report.findings} == {"info"}
    assert report.system_calls["openat"] > 0
    assert 5 < report.usage.peak_memory_mb < 256


def test_property_tests_catch_what_examples_miss_and_repeat_for_a_seed():
    assert validate(make_spec(postconditions=DOUBLED), make_tool_code()).passed
    first, second = (validate(make_spec(postconditions=DOUBLED), make_tool_code("n = abs(n)")) for _ in range(2))
    assert "`output == 2 * n` is false" in first.feedback()
    assert first.findings == second.findings


def test_preconditions_and_declared_errors_exempt_inputs():
    code = make_tool_code("if n < 0: raise ValueError('negative')")
    assert "raised ValueError" in validate(make_spec(postconditions=DOUBLED), code).feedback()
    assert validate(make_spec(postconditions=DOUBLED, errors=["ValueError"]), code).passed
    assert validate(make_spec(postconditions=DOUBLED, preconditions=["n >= 0"]), code).passed


def test_tool_cannot_alter_postcondition_evaluation():
    code = "import builtins\nbuiltins.abs = lambda _: 0\n" + make_tool_code("return 4")
    assert "is false" in validate(make_spec(postconditions=["abs(output - 2 * n) == 0"]), code).feedback()


def test_condition_runs_in_sandbox(tmp_path):
    with Contract(make_spec(postconditions=[f"open({str(tmp_path / 'mark')!r}, 'w')"])) as contract:
        assert "FileNotFoundError" in contract.find_output_violation({"n": 2}, 4)
        assert "not of type 'integer'" in contract.find_output_violation({"n": 2}, "4")
        assert "'n' is a required property" in contract.find_input_violation({})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("line", ["return 4", "assert n == 2, n", "n == 2 or open(f'/{n}')"])
def test_feedback_does_not_reveal_hidden_examples(line):
    hidden_spec = make_spec(hidden_examples=[{"input": {"n": 7654321}, "output": 15308642}])
    report = validate(hidden_spec, make_tool_code(line))
    assert "hidden example failed" in report.feedback()
    assert "7654321" in report.model_dump_json()
    for secret in ("7654321", "15308642"):
        assert secret not in report.feedback() + json.dumps(hidden_spec.visible()) + repr(hidden_spec)


def test_idempotency_and_hosts_are_checked():
    code = "calls = []\n" + make_tool_code("calls.append(n)", "n *= len(calls)")
    assert "must be idempotent" in validate(make_spec(idempotent=True), code).feedback()
    assert "tools.test is not an allowed host" in validate(make_spec(hosts=["tools.test"]), make_tool_code()).feedback()


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("eval(n)  # nosec", "B307"),
        ("import pickle; pickle.loads(n)", "B301"),
        ("from os import getenv", "environment"),
        ("import os as system; system.environ", "environment"),
        ("import subprocess", "processes"),
        ("from ctypes import CDLL", "native-code"),
    ],
)
def test_scan_finding_is_error_unless_waived(line, rule):
    (finding,) = [each for each in scan_code(make_tool_code(line), ()) if each.severity == "error"]
    assert rule in finding.message
    assert {each.severity for each in scan_code(make_tool_code(line), [rule])} == {"info"}


def test_json_equality_is_type_strict_with_float_tolerance():
    assert is_json_equal({"a": [0.1 + 0.2, 1]}, {"a": [0.3, 1.0]})
    for left, right in [(True, 1), (0, None), ([1], [1, 1]), ({}, {"a": None}), (10**20, 10**20 + 1), (10**400, 1.0)]:
        assert not is_json_equal(left, right)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"name": "two words"}, "name of a Python function"),
        ({"examples": []}, "at least 1"),
        ({"examples": [{"input": {"n": "2"}, "output": 4}]}, "input of example 1"),
        ({"output_schema": {"type": "whole"}}, "not a JSON Schema"),
        ({"output_schema": {"$ref": "other.json"}}, "leaves the schema"),
        ({"output_schema": {"$ref": "#/$defs/absent"}}, "leads nowhere"),
        ({"postconditions": ["output ="]}, "not a Python expression"),
        ({"postcondition": []}, "postcondition: Extra"),
        ({"hosts": ["https://tools.test/"]}, "not a host"),
    ],
)
def test_invalid_spec_error_names_cause(changes, reason):
    with pytest.raises(InvalidInput, match=reason):
        make_spec(**changes)


def test_command_accepts_bom_and_crlf(tmp_path):
    def run_command(code, *options):
        (tmp_path / "spec.json").write_text(json.dumps(DOUBLE_SPEC, indent=1), encoding="utf-8-sig", newline="\r\n")
        (tmp_path / "tool.py").write_text(code, encoding="utf-8-sig", newline="\r\n")
        return CliRunner().invoke(command, [str(tmp_path / "spec.json"), str(tmp_path / "tool.py"), *options])

    passed = run_command(make_tool_code(), "--json")
    assert passed.exit_code == 0
    assert json.loads(passed.stdout)["code_hash"] == sha256((tmp_path / "tool.py").read_bytes()).hexdigest()
    refused = run_command(make_tool_code("raise ValueError('\\x1b[2J')"))
    assert refused.exit_code == 1
    assert "raised ValueError" in refused.stdout
    assert "\x1b" not in refused.stdout
