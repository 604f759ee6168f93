"""What an app can tell about its queues."""

from aioqueue._monitoring.methods import Monitoring

__all__ = ["Monitoring"]
