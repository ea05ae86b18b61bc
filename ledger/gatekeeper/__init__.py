"""What a gatekeeper does on any store: sign verdicts, run maintenance and answer look-ups."""
