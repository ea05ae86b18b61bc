"""The exceptions that the package raises, classified by cause."""


class LedgerError(Exception):
    """The base class of all exceptions in this package."""


class InvalidInput(LedgerError, ValueError):
    """An argument or an input file is invalid. Nothing was written."""


class NotFound(InvalidInput):
    """The named ledger, zone, key, event or payload does not exist."""


class Unavailable(LedgerError):
    """The store, the broker or the gatekeeper did not respond. A retry may succeed."""


class Unconfirmed(Unavailable):
    """A write was sent and not acknowledged. It may or may not be in the log."""


class Misconfigured(LedgerError):
    """Continuing would be unsafe until an operator corrects a setting, a topic, a key or a clock."""


class BadEvidence(LedgerError):
    """A record, signed note or proof is malformed or fails verification."""


class LostTail(BadEvidence):
    """A zone's log no longer extends the size and root that this host last observed."""


class NotDone(LedgerError):
    """Raise this inside `execute` when the effect certainly did not happen. It releases the task.

    Args:
        *args: The message, as for any exception.
        enclosing: Whether this also applies to the enclosing `execute` blocks. By default it applies only to the
            innermost, because an enclosing block may already have had its effect.
    """

    enclosing = False
    is_handled = False  # set once a block has handled this exception, so that enclosing blocks ignore it

    def __init__(self, *args: object, enclosing: bool = False) -> None:
        super().__init__(*args)
        self.enclosing = enclosing


class Refused(LedgerError):
    """The gate refused a request.

    Attributes:
        reason: A stable code, such as `stale_read`.
        message: The cause and the next step, in words that a model can act on.
        decision: The id of the refused decision, if there is one.
        subject: The task, resource or dependency that caused the refusal.
        holder: The agent that holds or last changed `subject`. For `wrong_zone`, the zone that owns it.
        version: For `stale_read`, the resource's current version.
        rationale: For `rejected`, the approver's rationale.
    """

    def __init__(
        self,
        reason: str,
        message: str,
        decision: str | None = None,
        subject: str | None = None,
        holder: str | None = None,
        version: str | None = None,
    ) -> None:
        super().__init__(reason, message, decision, subject, holder, version)
        self.reason = reason
        self.message = message
        self.decision = decision
        self.subject = subject
        self.holder = holder
        self.version = version
        self.rationale: str | None = None

    def __str__(self) -> str:
        return self.message


class NoVerdict(Refused, Unavailable):
    """No valid verdict arrived before the timeout. This counts as a refusal, with the reason `unavailable`."""
