"""The Faust app that publishes the timeline, metrics and alerts. Wiring only: the logic is in `ledger.analytics`."""
