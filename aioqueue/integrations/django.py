"""Django: the queue's address from the settings, and ORM connections that look after themselves."""

import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django import db  # type: ignore[import-untyped]

from aioqueue._app import App
from aioqueue._model.errors import ConfigurationError
from aioqueue._model.item import Item

__all__ = ["dsn", "instrument"]

# What OPTIONS may hold for Django or psycopg rather than for libpq.
_NOT_ADDRESS = {
    "assume_role",
    "client_encoding",
    "context",
    "cursor_factory",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
}
_thread = threading.local()


def dsn(alias: str = "default") -> str:
    """The URL of one of `DATABASES`. `App(dsn)` calls it late, and so follows the test database."""
    connection = db.connections[alias]
    if connection.vendor != "postgresql":
        raise ConfigurationError(f"DATABASES[{alias!r}] is {connection.vendor}, not Postgres")
    settings = connection.settings_dict
    options = settings["OPTIONS"]
    query = {name: value for name, value in options.items() if name not in _NOT_ADDRESS}
    query |= {name: settings[name.upper()] for name in ("host", "port") if settings[name.upper()]}
    if role := options.get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        query["options"] = f"{query.get('options', '')} -c role={escaped}".strip()
    user, password, name = (quote(settings[k] or "", safe="") for k in ("USER", "PASSWORD", "NAME"))
    login = f"{user}:{password}@" if password else user and f"{user}@"
    return f"postgresql://{login}/{name}?{urlencode(query, quote_via=quote)}"


def instrument(app: App) -> None:
    """Treat each item as Django treats a request, and never start one on a dead connection."""

    async def own_thread(items: list[Item[Any]]) -> AsyncIterator[None]:
        if not app._registry[items[0].queue].is_async:
            yield
            return
        # Otherwise the async ORM calls of all items would share one thread and connection.
        async with ThreadSensitiveContext():
            try:
                yield
            finally:
                await sync_to_async(db.connections.close_all)()

    if all(each.function is not _fresh_connections for each in app._around_items):
        app.around_items(own_thread)
        app.around_items(_fresh_connections)


def _fresh_connections(items: list[Item[Any]]) -> Iterator[None]:
    db.reset_queries()
    # A worker's connection idles for long, so check it whatever CONN_HEALTH_CHECKS says.
    for connection in db.connections.all(initialized_only=True):
        if connection.connection is not None and not connection.is_usable():
            connection.close()
    db.close_old_connections()
    try:
        yield
    finally:
        db.close_old_connections()
        if connections := db.connections.all(initialized_only=True):
            vars(_thread).setdefault("closer", _Closer()).connections = connections


class _Closer:
    """Closes a thread's lasting connections when it ends, which Django leaves to the collector."""

    connections: Sequence[Any] = ()

    def __del__(self) -> None:
        for connection in self.connections:
            with suppress(db.Error):
                connection.close()
