"""Webhooks: signed, at-least-once delivery of alerts and pending approvals."""
