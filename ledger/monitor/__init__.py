"""Metrics, alerts and the live timeline, on either store."""

from ledger.analytics.alerts import Alert
from ledger.analytics.merge import LiveTimelineEntry
from ledger.analytics.metrics import Metrics, MetricsPoint
from ledger.monitor.feed import Feed
from ledger.monitor.queries import find_alert, get_alerts, get_metrics, list_open_alerts, open_live_timeline, series

__all__ = [
    "Alert",
    "Feed",
    "LiveTimelineEntry",
    "Metrics",
    "MetricsPoint",
    "find_alert",
    "get_alerts",
    "get_metrics",
    "list_open_alerts",
    "open_live_timeline",
    "series",
]
