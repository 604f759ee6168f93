"""Receives the hints that producers and other workers send with NOTIFY."""

import asyncio
import logging
from collections.abc import Callable

import anyio

from aioqueue._storage.connections import connect
from aioqueue._storage.driver_errors import DRIVER_ERRORS
from aioqueue._storage.store import Store

log = logging.getLogger("aioqueue")

_PING_SECONDS = 5


async def listen(
    store: Store,
    on_due: Callable[[str, float, float], None],
    on_alert: Callable[[str], None],
    on_listening: Callable[[], None],
) -> None:
    """Listen until cancelled, reconnecting as needed. Returns at once behind a pooler."""

    def receive(_connection: object, _pid: int, _channel: str, payload: object) -> None:
        try:
            at, wait, queue = str(payload).split(" ", 2)
            if at == "!":
                on_alert(queue)
            else:
                on_due(queue, float(at), float(wait))
        except ValueError:
            log.debug("ignored a notification that is not aioqueue's")

    while True:
        try:
            connection = await connect(store.address)
            try:
                if connection.pooled:
                    return
                closed = asyncio.Event()
                connection.add_termination_listener(lambda _, closed=closed: closed.set())
                async with asyncio.timeout(_PING_SECONDS):
                    await connection.add_listener(store.schema, receive)
                on_listening()
                # asyncpg sets no TCP keepalive, and a demoted primary stays up but goes quiet.
                writable = True
                while writable:
                    with anyio.move_on_after(_PING_SECONDS):
                        await closed.wait()
                    writable = await connection.fetchval(
                        "select current_setting('transaction_read_only') = 'off'",
                        timeout=_PING_SECONDS,
                    )
            finally:
                connection.terminate()
        except DRIVER_ERRORS as error:
            log.debug("not listening (%s); polling meanwhile", type(error).__name__)
        await asyncio.sleep(0.5)
