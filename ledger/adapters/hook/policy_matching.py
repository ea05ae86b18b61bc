"""Matches a coding agent's call against policy, under every equivalent tool name, command and path."""

from collections.abc import Iterator
from dataclasses import replace

from ledger.adapters.hook.call_files import CallFiles
from ledger.adapters.hook.protocol import COMMAND_TOOLS, EDIT_TOOLS, PATCH_TOOL, READ_TOOLS, SHELL_TOOL, HookEvent
from ledger.adapters.hook.shell.command_forms import list_command_forms
from ledger.calls.call import ToolCall
from ledger.calls.planning import CallPlan, plan_tool_call
from ledger.core.globs import matches_glob
from ledger.core.policy import Policy, ToolRule


def choose_action(policy: Policy, profile: str | None, event: HookEvent, files: CallFiles) -> str:
    """Return the action to propose: the tool's name, or an equivalent tool's if its policy is stricter."""
    limits = policy.profiles.get(profile or "default")

    def rank_strictness(name: str) -> tuple[bool, int, float]:
        is_allowed = not limits or any(matches_glob(pattern, name) for pattern in limits.actions)
        rules = [rule for rule in policy.rules if matches_glob(rule.action, name)]
        return (
            not is_allowed and name in (event.tool, PATCH_TOOL),
            max((rule.approvals for rule in rules), default=0),
            max((rule.risk for rule in rules), default=0),
        )

    return max(_list_tool_names(event, files), key=rank_strictness)


def build_strictest_plan(
    policy: Policy, profile: str | None, secret: bytes, call: ToolCall, event: HookEvent, files: CallFiles
) -> CallPlan:
    """Combine the plans for each equivalent form of `call`: the highest risk, and every resource."""
    if event.tool in (*READ_TOOLS, *EDIT_TOOLS):  # built-in tools do not get `unlisted_tool_risk`
        builtin_rule = ToolRule(name=event.tool, effect="read" if event.tool in READ_TOOLS else "write")
        policy = policy.model_copy(update={"tools": [*policy.tools, builtin_rule]})

    def plan_variants(name: str, rules: list[ToolRule], variants: list[dict[str, str]]) -> Iterator[CallPlan]:
        # An equivalent name adds only its own rules, and not `unlisted_tool_risk`.
        tools = rules if name == event.tool else [*rules, ToolRule(name=name, effect="read")]
        variant_policy = policy.model_copy(update={"tools": tools})
        for variant in variants:
            yield plan_tool_call(variant_policy, ToolCall(name, {**call.arguments, **variant}), profile, secret)

    scripts = [event.script, *list_command_forms(event.commands)] if event.script else []
    commands = [{"command": script} for script in dict.fromkeys(scripts)]
    resources = files.writes if event.tool in COMMAND_TOOLS else files.paths
    paths = {resource: [{"file_path": form} for form in files.path_forms[resource]] for resource in resources}
    variants = [{}, *commands, *(variant for each in paths.values() for variant in each)]
    names = dict.fromkeys([call.name, *_list_tool_names(event, files)])
    plans = [plan for name in names for plan in plan_variants(name, policy.tools, variants)]
    if event.tool not in COMMAND_TOOLS:
        plans += plan_variants(SHELL_TOOL, [rule for rule in policy.tools if "command" in rule.when], commands)
    else:
        path_rules = [rule for rule in policy.tools if "file_path" in rule.when]
        for resource, mode in files.writes.items():
            plans += plan_variants("Edit" if mode in ("edit", "append") else "Write", path_rules, paths[resource])

    base_plan = next((plan for plan in plans if plan.task), plans[0])
    return replace(
        base_plan,
        is_decision=any(plan.is_decision for plan in plans),
        risk=max(plan.risk for plan in plans),
        reads=sorted({name for plan in plans for name in plan.reads}),
        writes=sorted({name for plan in plans for name in plan.writes}),
        subject=next((plan.subject for plan in plans if plan.subject), None),
        attributes=plans[0].attributes,
        only_reads=all(plan.only_reads for plan in plans),
    )


def _list_tool_names(event: HookEvent, files: CallFiles) -> list[str]:
    if event.tool not in COMMAND_TOOLS:
        return [event.tool]
    return [event.tool, SHELL_TOOL, PATCH_TOOL] if files.patches else [event.tool, SHELL_TOOL]
