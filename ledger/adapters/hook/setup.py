"""Prepares a ledger for coding agents, and generates their hook settings."""

import fcntl
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from ledger.adapters.hook import events
from ledger.adapters.hook.checkout import ENROLLER_NAME, RESOURCE_PREFIX, SETTINGS_FILE_NAME, save_settings
from ledger.adapters.hook.protocol import EDIT_TOOLS
from ledger.client.client import Book
from ledger.core.coordinates import get_planet, parse_zone
from ledger.core.decision_states import has_ended, has_run
from ledger.core.ownership import find_home_zone
from ledger.core.policy import Rule, ToolRule
from ledger.storage.home import DEFAULT_DIRECTORY

Harness = Literal["claude", "codex"]

DEFAULT_ZONE = "G1.U1.P1.Z1"
TIMEOUT_SECONDS = 60
DEFAULT_TOOLS = [ToolRule(name="Bash", when={"command": "git push*"}, risk=0.9)]
CODEX_MAX_SHUTDOWN_TIMEOUT_SECONDS = 3

_UNSUPPORTED_EVENTS = {
    "claude": (events.INTERRUPT,),
    "codex": (events.POST_TOOL_USE_FAILURE, events.PERMISSION_DENIED, "PostToolBatch", "StopFailure"),
}


def set_up_hook(client: Book, zone: str, root: Path, *, profile: str | None = None) -> bool:
    """Prepare `zone` for agents that share the checkout at `root`. Needs the root key, and is safe to repeat.

    Returns:
        False if the policy lacks the hook's rules, because adding them would void decisions that have not yet run.
        The hook then applies DEFAULT_TOOLS itself, for as long as the policy has no tool rules.
    """
    zone, admin = parse_zone(zone), client.admin()
    if zone not in client.zones():
        admin.add_zone(zone)
    admin.set_zone(zone, owns=_get_patterns_with_files(client, zone))  # separate call: a weaker policy is refused

    # An abandoned edit's outcome can be read from disk, so it needs no alert and no settlement.
    policy = admin.get_policy(zone)
    repeatable_actions = {rule.action for rule in policy.rules if rule.repeatable}
    rules = [
        *policy.rules,
        *(Rule(action=tool, repeatable=True) for tool in EDIT_TOOLS if tool not in repeatable_actions),
    ]
    new_policy = policy.model_copy(update={"rules": rules, "tools": policy.tools or DEFAULT_TOOLS})
    is_deferred = new_policy != policy and _has_open_decisions(client, zone)
    if not is_deferred:
        admin.set_zone(zone, policy=new_policy)

    admin.grant_role("enroller", ENROLLER_NAME, zone, profile=profile)
    save_settings(client.home, root.resolve(), zone, has_default_tools=is_deferred)
    return not is_deferred


def set_up_on_first_use(client: Book, cwd: Path) -> None:
    """Set up the hook if that has not been done, and the root key is in the home without a passphrase."""
    home = client.home
    if (
        (home.path / SETTINGS_FILE_NAME).exists()
        or not home.keyring.has_key("root")
        or home.keyring.is_protected("root")
    ):
        return
    with (home.path / "hook.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home.path / SETTINGS_FILE_NAME).exists():
            set_up_hook(
                client,
                next(iter(client.zones()), DEFAULT_ZONE),
                home.path.parent if home.path.name == DEFAULT_DIRECTORY else cwd,
            )


def make_settings(harness: Harness, command: Sequence[str]) -> dict[str, Any]:
    """The settings that make `harness` run `command` for each event that the hook handles."""
    line = shlex.join(command)
    handlers: dict[str, dict[str, Any]] = {
        event: {"type": "command", "command": line, "timeout": TIMEOUT_SECONDS}
        for event in events.HANDLED
        if event not in _UNSUPPORTED_EVENTS[harness]
    }
    # Versions that predate onFailure deny only on exit 2, and Codex only with a message.
    denying_line = f"{line} || ! echo The ledger did not allow this call. >&2 || exit 2"
    handlers[events.PRE_TOOL_USE] |= {"command": denying_line, "onFailure": "block"}
    if harness == "codex":
        for event in (events.INTERRUPT, events.SESSION_END):
            handlers[event]["timeout"] = CODEX_MAX_SHUTDOWN_TIMEOUT_SECONDS
    return {"hooks": {event: [{"hooks": [handler]}] for event, handler in handlers.items()}}


def _has_open_decisions(client: Book, zone: str) -> bool:
    with client.connection.replica.open_view(zone) as state:
        decisions = (state.decisions.get(key) for key, _ in list(state.unfinished.items()))
        return any(decision and not has_run(decision.state) and not has_ended(decision.state) for decision in decisions)


def _get_patterns_with_files(client: Book, zone: str) -> list[str] | None:
    """Return the `owns` patterns of `zone` plus one for files, or None if it already owns the files."""
    with client.connection.replica.open_view(zone) as state:
        ownership = state.territories.get(get_planet(zone))
    if ownership is None or find_home_zone(ownership.homes, RESOURCE_PREFIX) == zone:
        return None
    return [
        *(pattern for owner in ownership.homes if owner.zone == zone for pattern in owner.owns),
        f"{RESOURCE_PREFIX}*",
    ]
