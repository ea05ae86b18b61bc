"""Parses a YAML policy file into a `Policy`, and serializes a `Policy` as one."""

from ledger.policy_file.document import YamlDocument
from ledger.policy_file.schema import PolicyFile, read_policy
from ledger.policy_file.serializer import format_policy, serialize_policy
from ledger.policy_file.template import POLICY_TEMPLATE

__all__ = ["POLICY_TEMPLATE", "PolicyFile", "YamlDocument", "format_policy", "read_policy", "serialize_policy"]
