"""The rules: the effect of each event on a zone's state.

One implementation serves every version. A released version's verdicts never change, so a rule that differs in a later
version branches on `zone.head.rules_version`. Each version has a record format of the same number.
"""

RULES_VERSION = 2  # the newest
