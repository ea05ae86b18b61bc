"""Operations that need the root key: creating a ledger, adding zones, setting policy, managing keys, erasure."""

from ledger.admin.admin import Admin
from ledger.admin.bootstrap import create_ledger, join_ledger

__all__ = ["Admin", "create_ledger", "join_ledger"]
