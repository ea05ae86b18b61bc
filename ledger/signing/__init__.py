"""Private keys and signers."""
