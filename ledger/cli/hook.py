"""`ledger hook`. A harness's calls bypass this module: `main` passes them directly to the hook."""

import json
import os
import sys
from pathlib import Path
from typing import Literal

import click

from ledger.adapters.hook.call import process_stdin_event
from ledger.text import escape_unprintable


@click.group(invoke_without_command=True)
@click.pass_context
def hook(context: click.Context) -> None:
    """Gate coding agents that share a checkout. Start with `ledger hook setup`.

    Claude Code and Codex run this around each tool call, with the event as JSON on standard input. To allow a call
    it prints nothing, so their own permission prompts still apply. It denies a call in the format of each.
    """
    if context.invoked_subcommand:
        return
    if sys.stdin.isatty():
        raise click.UsageError("coding agents run this with JSON on standard input; start with `ledger hook setup`")
    sys.exit(process_stdin_event(os.getppid()).exit_code)


@hook.command()
@click.option("--for", "harness", type=click.Choice(["claude", "codex"]), default="claude", show_default=True)
@click.option("--zone", default="G1.U1.P1.Z1", show_default=True, help="The agents' zone. It is added if missing.")
@click.option(
    "--checkout",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The directory that the agents share. [default: the current one]",
)
@click.option("--profile", help="The policy's profile that each agent gets.")
def setup(harness: Literal["claude", "codex"], zone: str, checkout: Path, profile: str | None) -> None:
    """Make the ledger ready for coding agents, and print the settings to paste. It changes no agent's settings."""
    from ledger.adapters.hook.setup import make_settings, set_up_hook
    from ledger.client.client import connect

    with connect() as client:
        is_policy_set = set_up_hook(client, zone, checkout, profile=profile)
    if not is_policy_set:
        message = f"A change of policy would void open decisions in {zone}. Run this again once they have ended."
        click.echo(
            escape_unprintable(f"{message} Until then the hook works, but an abandoned edit can raise an alert."),
            err=True,
        )
    # -P: a directory named `ledger` in the checkout must not shadow this package.
    command = [sys.executable, "-P", "-m", "ledger", "--home", str(client.home.path), "hook"]
    settings_path = {"claude": ".claude/settings.local.json", "codex": ".codex/hooks.json"}[harness]
    if harness == "codex":
        advice = "Codex runs hooks in a git worktree only if that has a .codex directory, so commit a file in .codex."
        click.echo(advice, err=True)
    click.echo(escape_unprintable(f"Ready. Put this in {checkout.resolve() / settings_path}:"), err=True)
    click.echo(json.dumps(make_settings(harness, command), indent=2))
