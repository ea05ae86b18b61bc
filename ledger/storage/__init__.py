"""A home's storage: the log interface, payloads, indexes and their projections, keys, and high-water marks."""
