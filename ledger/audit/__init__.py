"""Verification, proofs, export and restore of a ledger."""
