"""The record of a tool's system calls, taken from outside by strace."""

import os
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from ledger.extension.sandbox import bubblewrap

_LINE = re.compile(r"(?P<pid>\d+) +(?:(?P<name>\w+)\(|<\.\.\. \w+ resumed>)(?P<rest>.*)")
_PATH = re.compile(r'"((?:[^"\\]|\\.)*)"')
_MAX_FAILURES = 1000


class SyscallTrace:
    """System call counts and failures. They are complete once the traced workers have exited."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self.failures: set[tuple[str, str, str]] = set()  # call, path (or empty) and errno

    @contextmanager
    def record_syscalls(self) -> Iterator[list[str]]:
        """Yield the strace command prefix. The traced command must exit before the context does."""
        strace = bubblewrap.find_program("strace")
        source, sink = os.pipe()
        reader = threading.Thread(target=self._parse_lines, args=(os.fdopen(source, errors="replace"),), daemon=True)
        reader.start()
        try:
            # strace opens the pipe by name, so the tool does not inherit it. -D keeps the command our own child.
            yield [strace, "-D", "-f", "-qq", "-s", "0", "-e", "signal=none", "-o", f"/proc/{os.getpid()}/fd/{sink}"]
        finally:
            os.close(sink)
            reader.join(30)

    def _parse_lines(self, lines: TextIO) -> None:
        tool_pid, name, text = None, "", ""
        with lines:
            for line in filter(None, map(_LINE.match, lines)):
                if (
                    tool_pid is None
                    and f'"{bubblewrap.TRACE_MARKER_PATH}"' in line["rest"]
                    and "access" in (line["name"] or "")
                ):
                    tool_pid = line["pid"]
                elif line["pid"] == tool_pid:
                    if line["name"]:
                        name, text = line["name"], ""
                        self.calls[name] += 1
                    text += line["rest"]  # another process's call may have split this one over two lines
                    self._record_failure(name, text)

    def _record_failure(self, name: str, text: str) -> None:
        outcome = text.rpartition(" = ")[2].split()
        if name and outcome[:1] == ["-1"] and len(self.failures) < _MAX_FAILURES:
            path = _PATH.search(text)
            self.failures.add((name, path[1][:300] if path else "", outcome[1]))
