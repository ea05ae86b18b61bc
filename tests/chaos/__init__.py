"""Kills and pauses real processes under load: `python -m tests.chaos --help`."""
