"""Times every command, SDK call, adapter and endpoint on ledgers of several shapes and sizes."""
