"""Real servers and processes for tests and benchmarks. Nothing here needs pytest."""

from tests.support.waiting import eventually

__all__ = ["eventually"]
