"""The Kafka backend: each zone has a topic for its log and one for its payloads, and the gatekeeper is a server."""
