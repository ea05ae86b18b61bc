"""Avro schemas, installed as `ledger.schemas`. A released file never changes; a new version gets a new file."""
