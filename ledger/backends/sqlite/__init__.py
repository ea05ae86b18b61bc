"""The embedded backend: the log is one SQLite file, and the gatekeeper runs in each client."""
