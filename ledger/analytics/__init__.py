"""Reducers over a zone's log: rates, detectors and alerts. Like the fold, they read nothing but that log."""
