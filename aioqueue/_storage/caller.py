"""Calls the schema's functions."""

from functools import lru_cache
from typing import Any

from asyncpg import Record

from aioqueue._storage.pool import Pool


class Caller:
    def __init__(self, pool: Pool, schema: str, timeout: float | None) -> None:
        self.pool = pool
        self._schema = schema
        self._timeout = timeout

    async def rows(self, function: str, *args: Any) -> list[Record]:
        return await self.pool.fetch(_sql(self._schema, function, len(args)), args, self._timeout)

    async def value(self, function: str, *args: Any) -> Any:
        return (await self.rows(function, *args))[0][0]


@lru_cache(maxsize=1024)
def _sql(schema: str, function: str, arguments: int) -> str:
    marks = ", ".join(f"${number}" for number in range(1, arguments + 1))
    verb = "call" if function == "exchange" else "select * from"
    return f'{verb} "{schema}".{function}({marks})'
