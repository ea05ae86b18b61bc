"""The policy template. It equals the defaults, and each example is valid once it is uncommented."""

POLICY_TEMPLATE = """\
# A zone's policy. Every setting is optional, and those shown are the defaults.
#
#   ledger policy check policy.yaml
#   ledger zone set G1.U1.P1.Z1 --policy policy.yaml

# From 0 to 1. An agent needs this share of complete evidence to get by with a
# blank rationale, and this share of conflict-free work to act without a person.
strength: 0.5

# With true, the gate records what it would refuse or hold, and lets it run.
observe: false

# A decision with this much risk, or more, waits for a person.
approval_threshold: 0.7

grant_time: 5m          # how long a decision that needed nobody may wait to run
approval_time: 1d       # how long a request waits, and an approval lasts
lease_time: 1m          # how long a running decision may stay silent
max_attempts: 5         # how often one piece of work may be tried
keep_payloads: forever  # or 30d: how long inputs and outputs are kept

# When conflicts keep landing, the zone is isolated for a while.
breaker:
  enabled: true
  conflicts: 20  # this many among the last `window` attempts open it
  window: 100
  agents: 2      # one agent counts for at most conflicts / agents
  cool_time: 1m  # how long until the zone is tried again
  trial: 20      # how many attempts that trial lasts

# Rules match an action (* matches anything) and the attributes that a proposal
# declares. One that is not declared counts as a match. The strictest rule wins.
#rules:
#  - action: refund
#    when: amount > 500
#    approvals: 1
#  - action: "deploy*"
#    when:
#      - environment == production
#      - dry_run == false
#    risk: 0.9
#    approvals: 2
#  - action: send_reminder
#    repeatable: true    # after a failure, the task is free again at once

# Tools, for the framework adapters, `ledger mcp` and `ledger hook`. A call of a
# read tool is evidence; any other is a decision. {name} stands for one of its
# arguments, whose value then goes into the permanent log.
unlisted_tool_risk: 0.5  # for a tool that nothing below matches
#tools:
#  - name: get_order
#    effect: read
#    reads: ["order/{order}"]
#  - name: refund
#    task: "refund/{order}"     # done once, whoever asks
#    writes: ["order/{order}"]  # refused if it has changed since it was read
#  - name: run_sql
#    when: {query: "DROP *"}
#    risk: 0.9

# What agents may do: `ledger agent add COORDINATE --profile support`.
#profiles:
#  default:              # agents that have no profile
#    actions: ["read_*"]
#  support:
#    actions: ["read_*", refund]
#    autonomy: 0.3       # more risk than this waits for a person

# A stricter gate at one stage: validation, approval or execution.
#stages:
#  execution:
#    min_confidence: 0.8
"""
