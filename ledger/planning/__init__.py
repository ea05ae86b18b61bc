"""Recommends the number of zones, their boundaries and each gate's strength."""
