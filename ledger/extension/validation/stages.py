"""The stages of validation, in order. The first stage that fails is the last to run."""

import json
import statistics
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ledger.errors import InvalidInput
from ledger.extension.sandbox import Sandbox, ToolError, ToolStopped
from ledger.extension.sandbox.persistent_worker import find_disallowed_hosts
from ledger.extension.sandbox.trace import SyscallTrace
from ledger.extension.spec import Example, ToolSpec, hash_code
from ledger.extension.validation.comparison import is_json_equal
from ledger.extension.validation.contract import Contract
from ledger.extension.validation.inputs import generate_inputs
from ledger.extension.validation.report import Check, Finding, Report, Usage
from ledger.extension.validation.scan import scan_code
from ledger.extension.validation.syscall_audit import find_syscall_violations

_MAX_FAILURES_PER_STAGE = 5
_UNKNOWN: Any = object()  # the expected output of a generated input

Case = tuple[dict[str, Any], Any]


def validate(
    spec: ToolSpec,
    code: str,
    *,
    allowed_hosts: Iterable[str] = (),
    seed: int = 0,
    cases: int = 50,
    waive: Collection[str] = (),
) -> Report:
    """Check code against its spec in the sandbox.

    Args:
        spec: The tool's spec.
        code: The tool's Python source.
        allowed_hosts: The hosts that `spec` may list.
        seed: The seed for property test inputs.
        cases: The number of inputs to generate.
        waive: Scan rules to report without failing, such as B307.

    Returns:
        The report. For incorrect code, its `passed` is false.

    Raises:
        InvalidInput: `cases` is less than 1.
        Misconfigured: The sandbox cannot start.
    """
    if cases < 1:
        raise InvalidInput(f"cases must be at least 1, got {cases}")
    with Contract(spec) as contract:
        validation = _Validation(spec, code, contract)
        unlisted = find_disallowed_hosts(spec, allowed_hosts)
        validation.record_check("hosts", len(spec.hosts), [f"{host} is not an allowed host" for host in unlisted])
        validation.record_scan(scan_code(code, waive))
        if validation.is_passing:
            validation.run_cases("examples", _build_cases(spec.examples))
        if validation.is_passing and spec.postconditions:
            validation.run_property_tests(seed, cases)
        if validation.is_passing and spec.hidden_examples:
            validation.run_cases("hidden examples", _build_cases(spec.hidden_examples), hidden=True)
    return validation.build_report(seed)


class _Validation:
    def __init__(self, spec: ToolSpec, code: str, contract: Contract) -> None:
        self._spec = spec
        self._code = code
        self._contract = contract
        self._checks: list[Check] = []
        self._findings: list[Finding] = []
        self._system_calls: Counter[str] = Counter()
        self._latencies: list[float] = []
        self._cpu_seconds = self._peak_memory_mb = 0.0

    @property
    def is_passing(self) -> bool:
        return not any(check.failed for check in self._checks)

    def record_check(self, check: str, run_count: int, failures: Sequence[str], *, hidden: bool = False) -> None:
        self._checks.append(Check(name=check, run=run_count, failed=len(failures)))
        self._findings += [
            Finding(check=check, message=_escape_surrogates(failure), hidden=hidden) for failure in failures
        ]

    def record_scan(self, findings: Sequence[Finding]) -> None:
        self._checks.append(Check(name="scan", run=1, failed=any(each.severity == "error" for each in findings)))
        self._findings += findings

    def run_property_tests(self, seed: int, count: int) -> None:
        try:
            inputs = generate_inputs(self._spec.input_schema, seed, count)
        except InvalidInput as error:
            self.record_check("properties", 0, [str(error)])
            return
        if cases := [(each, _UNKNOWN) for each in inputs if not self._contract.find_input_violation(each)]:
            self.run_cases("properties", cases)
        else:
            self.record_check("properties", 0, ["no generated input meets the preconditions; narrow input_schema"])

    def run_cases(self, check: str, cases: Sequence[Case], *, hidden: bool = False) -> None:
        """Each stage has a new worker, so a tool cannot carry a hidden input into a message that the model sees."""
        trace, run_count = SyscallTrace(), 0
        failures: list[str] = []
        with Sandbox(self._spec, self._code, allowed_hosts=self._spec.hosts, trace=trace) as sandbox:
            context = "loading the code"
            try:
                sandbox.start()
                for arguments, expected in cases:
                    context, run_count = f"for {_format_value(arguments)}", run_count + 1
                    if failure := self._check_case(sandbox, arguments, expected):
                        failures.append(f"{context}: {failure}")
                    if len(failures) == _MAX_FAILURES_PER_STAGE:
                        break
            except ToolError as error:
                failures.append(f"{context}: {error}")
            if usage := sandbox.get_usage():
                self._cpu_seconds += usage.cpu_seconds
                self._peak_memory_mb = max(self._peak_memory_mb, usage.peak_memory_mb)
        self._system_calls += trace.calls
        self.record_check(check, run_count, failures, hidden=hidden)
        if violations := list(dict.fromkeys(find_syscall_violations(trace))):
            self.record_check("system calls", trace.calls.total(), violations[:_MAX_FAILURES_PER_STAGE], hidden=hidden)

    def build_report(self, seed: int) -> Report:
        latencies = self._latencies or [0]
        return Report(
            tool=self._spec.name,
            passed=self.is_passing,
            code_hash=hash_code(self._code),
            spec_hash=self._spec.hash,
            seed=seed,
            checks=tuple(self._checks),
            findings=tuple(self._findings),
            usage=Usage(
                calls=len(self._latencies),
                median_ms=round(statistics.median(latencies), 3),
                slowest_ms=round(max(latencies), 3),
                cpu_seconds=round(self._cpu_seconds, 2),
                peak_memory_mb=round(self._peak_memory_mb, 1),
            ),
            system_calls=dict(sorted(self._system_calls.items())),
        )

    def _check_case(self, sandbox: Sandbox, arguments: dict[str, Any], expected: Any) -> str | None:
        if expected is not _UNKNOWN and (failure := self._contract.find_input_violation(arguments)):
            return f"the spec's own example is wrong: {failure}"
        try:
            output = self._time_call(sandbox, arguments)
            second_output = self._time_call(sandbox, arguments) if self._spec.idempotent else output
        except ToolStopped:
            raise
        except ToolError as error:
            return None if expected is _UNKNOWN and error.kind in self._spec.errors else str(error)
        if expected is not _UNKNOWN and not is_json_equal(output, expected):
            return f"returned {_format_value(output)}, expected {_format_value(expected)}"
        if not is_json_equal(output, second_output):
            return f"returned {_format_value(output)} and then {_format_value(second_output)}, but must be idempotent"
        if failure := self._contract.find_output_violation(arguments, output):
            return f"returned {_format_value(output)}, and {failure}"
        return None

    def _time_call(self, sandbox: Sandbox, arguments: dict[str, Any]) -> Any:
        start = time.perf_counter()
        try:
            return sandbox.call(arguments)
        finally:
            self._latencies.append((time.perf_counter() - start) * 1000)


def _build_cases(examples: Iterable[Example]) -> list[Case]:
    return [(example.input, example.output) for example in examples]


def _format_value(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 300 else f"{text[:300]}..."


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()  # JSON can spell a lone surrogate, and UTF-8 cannot
