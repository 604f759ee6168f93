"""Points an app at a throwaway database for a block."""

import os
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack
from typing import Any

from aioqueue._app import App
from aioqueue._model.errors import ConfigurationError
from aioqueue.testing._scratch import Database, own_database, own_schema

__all__ = ["Database", "database", "isolated"]

_isolated: dict[App, Database] = {}


class isolated:
    """Put all of the app's queues on a throwaway schema for a block, which gets the app.

    `async with` opens the app too; plain `with` is for blocking tests. `services` maps types to
    stand-ins. The server is `dsn`, then AIOQUEUE_TEST_DSN, then a private embedded one: never
    the app's own by default.
    """

    def __init__(
        self, app: App, services: Mapping[Any, object] | None = None, *, dsn: str | None = None
    ) -> None:
        self._app = app
        self._services = services
        self._dsn = dsn

    def __enter__(self) -> App:
        app, dsn = self._app, self._dsn or os.environ.get("AIOQUEUE_TEST_DSN")
        if app in _isolated:
            raise ConfigurationError("the app is isolated already")
        with ExitStack() as stack:
            place = stack.enter_context(
                own_schema(dsn) if dsn else own_database(app._databases.settings.schema)
            )
            settings: dict[str, Any] = {"dsn": place.dsn, "schema": place.schema, "databases": {}}
            stack.enter_context(app.overridden(services=self._services, migrate=True, **settings))
            # Installed now, for tests that begin with SQL.
            app._databases.blocking(app._databases.blocking_session().prepare())
            _isolated[app] = place
            stack.callback(_isolated.pop, app)
            self._undo = stack.pop_all()
        return app

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    async def __aenter__(self) -> App:
        async with AsyncExitStack() as stack:
            # Blocking the test's loop for a moment leaves nothing half-made on a cancellation.
            await stack.enter_async_context(stack.enter_context(self))
            self._close = stack.pop_all()
        return self._app

    async def __aexit__(self, *_: object) -> None:
        await self._close.aclose()


def database(app: App) -> Database:
    """The `dsn` and `schema` of an isolated app, for a test's own connections."""
    if app not in _isolated:
        raise ConfigurationError("the app is not isolated: wrap the test in `isolated(app)`")
    return _isolated[app]
