"""The demo from start to end."""

from collections.abc import Generator
from contextlib import nullcontext

import ledger
from ledger import monitor
from ledger.client.client import Book
from ledger.core.entries import Entry
from ledger.core.format.ids import format_id
from ledger.demo import agents, audits, setup
from ledger.demo.report_sections import DemoReport, DemoSection, strip_planet_prefix
from ledger.demo.server_process import run_server
from ledger.demo.setup import DemoFailed
from ledger.storage.home import KafkaSettings

TAMPERED_FILE_NAME = "tampered.avro"


class DemoRunner:
    """Runs the demo. The two decision ids are set once `generate_sections` is exhausted."""

    def __init__(self, kafka: KafkaSettings | None = None) -> None:
        self.home = setup.choose_home_directory()
        self.approved_decision_id = self.pending_decision_id = ""
        self._kafka = kafka

    def generate_sections(self) -> Generator[DemoSection]:
        with ledger.create(self.home, kafka=self._kafka, passphrases=False) as client:
            setup.set_up_ledger(client)
            yield _describe_agents(client)
            with run_server(self.home) if self._kafka else nullcontext():
                setup.run_agents(client)
                self.pending_decision_id = setup.create_pending_request(client)
                report, alerts = DemoReport(_collect_timeline(client)), _collect_alerts(client)
            yield report.describe_duplicate_task()
            yield report.describe_stale_write()
            yield report.describe_approval()
            yield report.describe_defection(alerts, agents.BYPASSING_AGENT)
            yield report.describe_timeline(", through Faust" if self._kafka else "")
            self.approved_decision_id = format_id(report.approved_proposal.id)
        yield audits.audit_ledger(client.home)
        yield audits.audit_tampered_copy(
            client.home, self.home / TAMPERED_FILE_NAME, report.approved_proposal.rationale
        )


def _describe_agents(client: Book) -> DemoSection:
    agent_names = [grant.principal for grant in client.admin().list_grants() if grant.role == "agent"]
    lines = []
    for zone in client.zones():
        members = ", ".join(sorted(strip_planet_prefix(agent) for agent in agent_names if agent.startswith(f"{zone}.")))
        lines.append((strip_planet_prefix(zone), f"zone {zone}, with agents {members}"))
    return DemoSection(f"{len(agent_names)} agents start work at once, each in its own process", lines)


def _collect_timeline(client: Book) -> list[Entry]:
    """Read the live timeline up to the current end of each zone. On Kafka it comes from Faust's topic."""
    pending = {}
    for name in client.zones():
        with client.current(name).open_view(name) as zone:
            pending[name] = zone.size - 1
    entries = []
    with monitor.open_live_timeline(client.home) as feed:
        while pending:
            if (live := feed.poll(agents.TIMEOUT_SECONDS)) is None:
                raise DemoFailed(f"the live timeline never delivered the end of {min(pending)}")
            entries.append(live.entry)
            if pending.get(live.entry.zone) == live.entry.position:
                del pending[live.entry.zone]
    return entries


def _collect_alerts(client: Book) -> list[monitor.Alert]:
    """Read the alert subscription until every alert that a replay raises has arrived."""
    pending, alerts = {alert.id for alert in monitor.get_alerts(client.home)}, []
    with monitor.get_alerts(client.home, follow=True) as feed:
        while pending:
            if (alert := feed.poll(agents.TIMEOUT_SECONDS)) is None:
                raise DemoFailed("an alert that a replay raises never reached the subscriber")
            alerts.append(alert)
            pending.discard(alert.id)
    return alerts
