"""Comparing two policies. The comparison is conservative: a setting not provably as strict counts as weaker."""

import math
from typing import get_args

from ledger.core.globs import matches_glob
from ledger.core.policy import Breaker, Condition, Policy, Profile, Rule, Stage

_UNDEFINED_PROFILE = ""  # stands for every profile name that neither policy defines


def find_weaker_settings(old: Policy, new: Policy) -> list[str]:
    """Return the policy file keys under which `new` may allow something that `old` refuses or holds."""
    stages: tuple[Stage, ...] = get_args(Stage)
    profile_names = {"default", _UNDEFINED_PROFILE, *old.profiles, *new.profiles}
    is_weaker = {
        "observe": new.observe and not old.observe,
        "strength": any(new.get_strength(stage) < old.get_strength(stage) for stage in stages),
        "stages": any(_get_min_confidence(new, stage) < _get_min_confidence(old, stage) for stage in stages),
        "approval_threshold": new.approval_threshold > old.approval_threshold,
        "grant_time": new.grant_seconds > old.grant_seconds,
        "approval_time": new.approval_seconds > old.approval_seconds,
        "max_attempts": new.max_attempts > old.max_attempts,
        "review_cost": _has_weaker_review_cost(old, new),
        "keep_payloads": (new.payload_days or math.inf) > (old.payload_days or math.inf),
        "profiles": any(_is_weaker_profile(_get_profile(old, name), _get_profile(new, name)) for name in profile_names),
        "rules": _has_weaker_rules(old.rules, new.rules),
        "tools": _has_weaker_tools(old, new),
        "unlisted_tool_risk": new.unlisted_tool_risk < old.unlisted_tool_risk,
        "breaker": _is_weaker_breaker(old.breaker, new.breaker),
    }
    return [key for key, weaker in is_weaker.items() if weaker]


def _get_min_confidence(policy: Policy, stage: Stage) -> float:
    minimum = policy.get_stage_rule(stage).min_confidence
    return -1 if minimum is None else minimum  # a minimum of 0 still refuses a proposal with no confidence


def _has_weaker_review_cost(old: Policy, new: Policy) -> bool:
    if old.review_cost is None or new.review_cost is None:
        return old.review_cost is not None
    return new.review_cost > old.review_cost or new.model.conflict_coefficient < old.model.conflict_coefficient


def _get_profile(policy: Policy, name: str) -> Profile:
    is_unrestricted = name == "default" or not policy.profiles
    return policy.profiles.get(name, Profile() if is_unrestricted else Profile(actions=[]))


def _is_weaker_profile(old: Profile, new: Profile) -> bool:
    # A pattern that matches the text of another pattern matches every name that the other one does.
    adds_actions = not all(any(matches_glob(outer, inner) for outer in old.actions) for inner in new.actions)
    return adds_actions or (bool(new.actions) and new.autonomy > old.autonomy)


def _has_weaker_rules(old_rules: list[Rule], new_rules: list[Rule]) -> bool:
    for old in (rule for rule in old_rules if rule not in new_rules):
        covering = [new for new in new_rules if _is_covering_rule(new, old)]
        if old.repeatable is False and all(new.repeatable is not False for new in covering):
            return True
        for setting in ("risk", "approvals", "impact"):
            if max((getattr(new, setting) for new in covering), default=0) < getattr(old, setting):
                return True
    return any(
        new.repeatable and not any(old.repeatable and _is_covering_rule(old, new) for old in old_rules)
        for new in new_rules
    )


def _is_covering_rule(outer: Rule, inner: Rule) -> bool:
    """Return whether `outer` applies to every proposal that `inner` applies to."""
    return matches_glob(outer.action, inner.action) and all(
        any(_is_sufficient_condition(premise, conclusion) for premise in inner.when) for conclusion in outer.when
    )


def _is_sufficient_condition(premise: Condition, conclusion: Condition) -> bool:
    if premise == conclusion:
        return True
    is_parallel = premise.operator[0] == conclusion.operator[0] and premise.operator[0] in "<>"
    is_comparable = is_parallel and premise.attribute == conclusion.attribute
    return is_comparable and conclusion.matches_attributes({premise.attribute: premise.value})


def _has_weaker_tools(old: Policy, new: Policy) -> bool:
    """Order matters, because the first matching rule names the task. An added rule replaces `unlisted_tool_risk`."""
    retained, added = new.tools[: len(old.tools)], new.tools[len(old.tools) :]
    return retained != old.tools or any(rule.effect == "read" or rule.risk < old.unlisted_tool_risk for rule in added)


def _is_weaker_breaker(old: Breaker, new: Breaker) -> bool:
    opens_later = new.conflicts > old.conflicts or new.window < old.window or new.agents > old.agents
    closes_sooner = new.cool_seconds < old.cool_seconds or new.trial < old.trial
    return old.enabled and (not new.enabled or opens_later or closes_sooner)
