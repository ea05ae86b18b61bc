"""Helpers for the tests of policy changes."""


def make_refund_rule(limit, approvals=1):
    condition = {"attribute": "amount", "operator": ">", "value": float(limit)}
    return {"action": "refund", "when": [condition], "approvals": approvals}
