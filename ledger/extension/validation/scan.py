"""Static analysis of a tool's code. It rejects unsuitable code early; confinement is the sandbox's job."""

import ast
import logging
import tempfile
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

from ledger.extension.validation.report import Finding
from ledger.extras import require_extra

_MAX_CODE_LENGTH = 100_000
# Bandit rates these above low, but they are common in valid tools and harmless in the sandbox.
_HARMLESS_RULES = {
    "B104",  # the text 0.0.0.0
    "B108",  # a path under /tmp, which is the tool's own
    "B303",  # MD5 and SHA-1, as checksums
    "B324",
    "B310",  # urlopen, which reaches listed hosts only
    *(f"B{number}" for number in range(313, 320)),  # parsing XML, whose cost is bounded
    "B608",  # text that looks like SQL
}
_FORBIDDEN = {
    "environment": ("a tool has no environment variables", {"os.environ", "os.environb", "os.getenv", "os.getenvb"}),
    "processes": ("a tool cannot start processes", {"subprocess", "multiprocessing", "os.system", "os.popen"}),
    "native-code": ("a tool may not call native code", {"ctypes", "_ctypes"}),
}


def scan_code(code: str, waive: Collection[str]) -> list[Finding]:
    if len(code) > _MAX_CODE_LENGTH:
        return [Finding(check="scan", message=f"the code is longer than {_MAX_CODE_LENGTH:,} characters")]
    with warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.parse(code.encode(), "tool.py")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return [Finding(check="scan", message=f"the code is not valid Python: {error}")]
        return [
            Finding(
                check="scan",
                severity="error" if is_serious and rule not in waive else "info",
                message=f"line {line}: {text} [{rule}{', waived' if rule in waive else ''}]",
            )
            for line, rule, text, is_serious in sorted({*_run_bandit(code), *_find_forbidden_names(tree)})
        ]


def _run_bandit(code: str) -> Iterator[tuple[int, str, str, bool]]:
    logging.getLogger("stevedore").setLevel(logging.CRITICAL)  # bandit tries to load report formats that we do not use
    with require_extra("extension"):
        from bandit.core.config import BanditConfig  # type: ignore[import-untyped]
        from bandit.core.manager import BanditManager  # type: ignore[import-untyped]

    manager = BanditManager(BanditConfig(), "file", quiet=True, ignore_nosec=True)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "tool.py")
        path.write_bytes(code.encode())
        manager.files_list = [str(path)]
        manager.run_tests()
    for _, reason in manager.skipped:
        yield 1, "unreadable", reason, True
    for issue in manager.get_issue_list():
        yield issue.lineno, issue.test_id, issue.text, issue.severity != "LOW" and issue.test_id not in _HARMLESS_RULES


def _find_forbidden_names(tree: ast.AST) -> Iterator[tuple[int, str, str, bool]]:
    for line, name in _find_imported_names(tree):
        for rule, (reason, names) in _FORBIDDEN.items():
            if name in names:
                yield line, rule, f"uses {name}, but {reason}", True


def _find_imported_names(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """The modules that the code imports, and the members of them that it names."""
    modules = {each.asname: each.name for each in ast.walk(tree) if isinstance(each, ast.alias)}
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from ((node.lineno, each.name.partition(".")[0]) for each in names)
            case ast.ImportFrom(module=str(module), names=names):
                yield node.lineno, module.partition(".")[0]
                yield from ((node.lineno, f"{module}.{each.name}") for each in names)
            case ast.Attribute(value=ast.Name(id=owner), attr=member):
                yield node.lineno, f"{modules.get(owner, owner)}.{member}"
