"""The SDK. Its logic is written once, as coroutines; `blocking.py` runs them without an event loop."""
