"""What the tests share. The fixtures are in tests/conftest.py."""

from app.demo.local.ports import free_port
from tests.support.needs import needs, sample
from tests.support.waiting import eventually, wait_for, wait_until_equal

__all__ = ["eventually", "free_port", "needs", "sample", "wait_for", "wait_until_equal"]
