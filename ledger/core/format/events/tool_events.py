"""The events about synthesized tools. They are permanent, so code and specs outlast payload retention."""

from typing import Literal

from ledger.core.format.events.agent_events import DecisionRequest, References
from ledger.core.format.events.base import Event, Reference
from ledger.core.format.fields import Count, Hash, Id, Model, Name, Names, Ratio, Text

SYNTHESIZE, IMPORT = "synthesize_tool", "import_tool"  # the actions of the authorizing decisions

Milestone = Literal["gap", "validated", "exhausted", "sent_back", "escalated", "completed", "failed"]


class Exposure(Model, wire_name="Exposure"):
    """A tool's risk factors, each from 0 to 1. None counts as 1.

    Attributes:
        scope: How much the tool can affect.
        irreversibility: How hard its effect is to undo.
        sensitivity: How sensitive its data is.
    """

    scope: Ratio | None = None
    irreversibility: Ratio | None = None
    sensitivity: Ratio | None = None


class Dossier(Model, wire_name="Dossier"):
    """The manifest of a tool, as an approver sees it. `spec` and `report` contain user-defined JSON, as text."""

    name: Name
    domain: Name
    gap: Text
    spec: Text
    code: Text
    report: Text
    exposure: Exposure
    hosts: Names
    requires: Names
    built_on: References


class ToolRegistration(DecisionRequest, wire_name="ToolRegistration"):
    """A request to register a tool, under this event's id. With `salt`, the dossier hashes to the decision's input."""

    salt: Id
    dossier: Dossier


class ToolImport(DecisionRequest, wire_name="ToolImport"):
    """A request to use another agent's tool."""

    tool: Reference


class ToolCall(Event, wire_name="ToolCall"):
    """One call of a tool. An `error` is declared in the tool's spec; an `anomaly` violates the spec."""

    tool: Reference
    input_hash: Hash
    output_hash: Hash
    ending: Literal["returned", "error", "anomaly"]
    cause: Name | None
    microseconds: Count


class ToolWithdrawal(Event, wire_name="ToolWithdrawal"):
    """A rollback disables a tool and everything that depends on it. A deprecation disables only the tool."""

    tool: Id
    withdrawal: Literal["rollback", "deprecation"]
    rationale: Text


class Experience(Event, wire_name="Experience"):
    """A milestone in an agent's work on a goal or a capability, stored in its synthesis history."""

    subject: Name
    milestone: Milestone
    attempts: Count
    lesson: Text
    dependencies: References
