"""What validation found."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

_MAX_FEEDBACK_LINES = 8


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True)


class Finding(_Model):
    check: str
    message: str
    severity: Literal["info", "error"] = "error"
    hidden: bool = False  # found after the tool had seen a hidden example


class Check(_Model):
    name: str
    run: int
    failed: int


class Usage(_Model):
    """Measured while system calls were being recorded, which slows each of them."""

    calls: int = 0
    median_ms: float = 0
    slowest_ms: float = 0
    cpu_seconds: float = 0
    peak_memory_mb: float = 0


class Report(_Model):
    version: Literal[1] = 1
    tool: str
    passed: bool
    code_hash: str
    spec_hash: str
    seed: int
    checks: tuple[Check, ...]
    findings: tuple[Finding, ...]
    usage: Usage
    system_calls: dict[str, int]

    def feedback(self) -> str:
        """Return the errors as text for the model. For hidden examples it says only that one failed."""
        errors = [each for each in self.findings if each.severity == "error"]
        lines = [f"{each.check}: {each.message}" for each in errors if not each.hidden][:_MAX_FEEDBACK_LINES]
        if any(each.hidden for each in errors):
            lines.append("A hidden example failed. Implement the description in general, not only the examples.")
        return "\n".join(lines)
