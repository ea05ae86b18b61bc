"""The stored format: events, their Avro encoding, and canonical values."""
