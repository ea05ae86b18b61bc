"""Verifier statistics use a bounded window, so a new finding does not cause a read of all earlier ones."""

from ledger.console import cache_refresher
from tests.console.support import run_console


def test_verifier_statistics_use_only_recent_findings(embedded, monkeypatch):
    monkeypatch.setattr(cache_refresher, "RECENT_FINDING_COUNT", 3)
    for judgement in ("invalid", "invalid", "invalid", "sound", "sound"):
        embedded.reviewer.judge(embedded.first_agent.record("Looks right", confidence=0.8).id, judgement, "Checked")
    with run_console(embedded.client.home) as console:
        (verifier,) = console.create_client("reviewer").get("verifiers").json()
    assert (verifier["correct"], verifier["wrong"]) == (2, 1)
