"""The gatekeeper process that `ledger serve` runs."""
