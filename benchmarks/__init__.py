"""Benchmarks that report each figure beside a baseline from the same run: `python -m benchmarks --help`."""
