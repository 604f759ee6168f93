"""Test your own app on a real, throwaway Postgres."""

from aioqueue.testing._drain import drain, drain_sync
from aioqueue.testing._isolation import Database, database, isolated
from aioqueue.testing._watching import NotDrained

__all__ = ["Database", "NotDrained", "database", "drain", "drain_sync", "isolated"]
