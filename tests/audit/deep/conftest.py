from tests.monitor.conftest import skip_ahead

__all__ = ["skip_ahead"]
