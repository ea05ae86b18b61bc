"""Reading the ledger: the details of an event, what depends on it, and why it was held."""
