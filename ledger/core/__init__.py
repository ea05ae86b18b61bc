"""The format and the rules. This package uses no I/O, clock or randomness. Start reading at `fold.py`."""
