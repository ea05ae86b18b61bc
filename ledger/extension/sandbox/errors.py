"""How a call, or the sandbox itself, can fail."""

from ledger.errors import LedgerError, Misconfigured


class ToolError(LedgerError):
    """The tool raised an exception whose class name is `kind`. Both `kind` and `message` are untrusted."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return f"raised {self.kind}: {self.message}"


class ToolStopped(ToolError):
    """The worker was terminated. `kind` is time, memory, disk, processes, output, network, exit or protocol."""

    def __str__(self) -> str:
        return f"stopped ({self.kind}): {self.message}"


def make_sandbox_unavailable_error(cause: str) -> Misconfigured:
    return Misconfigured(
        f"no tool can run, because the sandbox does not work here: {cause}. It needs Linux with user namespaces "
        "allowed, and bubblewrap 0.8 or later: apt-get install bubblewrap libseccomp2 strace"
    )
