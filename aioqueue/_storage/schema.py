"""Installs and checks the schema. Each numbered folder under `migrations/` is one version."""

import asyncio
import re
from pathlib import Path

import asyncpg

from aioqueue._model.errors import ConfigurationError, SchemaError
from aioqueue._storage.connections import Connection

_MIGRATIONS = Path(__file__).with_name("migrations")
VERSION = 1

# A queue table swings between empty and huge, so its statistics are often wrong. These settings
# leave the planner one choice: the index that each statement was written for.
_PINNED = (
    "set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_sort = off "
    "set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off "
    "set enable_memoize = off set jit = off"
)

_PREAMBLE = """\
begin isolation level read committed;
-- A migrator that freezes must not hold the others up for ever.
set local idle_in_transaction_session_timeout = '60s';
do $migration$ begin
    perform pg_advisory_xact_lock(hashtextextended('aioqueue', 0));
    if not exists (select from pg_namespace where nspname = 'aioqueue') then
        create schema "aioqueue";
    end if;
    if not exists (
        select from pg_tables where schemaname = 'aioqueue' and tablename = 'migrations'
    ) then
        create table aioqueue.migrations (
            version integer primary key,
            -- The oldest version of the code that can still use the schema.
            needs integer not null default 1,
            installation uuid not null default gen_random_uuid(),
            applied_at timestamptz not null default now()
        );
    end if;
end $migration$;
"""

_STEP = """
do $migration$ begin
if exists (select from aioqueue.migrations where version = {version}) then
    return;
end if;
insert into aioqueue.migrations (version) values ({version});

{body}
end $migration$;
"""


def check_name(schema: str) -> str:
    if not isinstance(schema, str) or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_ -]{0,62}", schema):
        raise ConfigurationError(
            "schema must be 1 to 63 ASCII letters, digits, underscores, hyphens or spaces"
        )
    return schema


def qualify(sql: str, schema: str) -> str:
    """Point SQL written for the schema `aioqueue` at another."""
    return re.sub(
        r"""(?<=['"])aioqueue(?=['"])|(\baioqueue)(?=\.)""",
        lambda match: f'"{schema}"' if match[1] else schema,
        sql,
    )


def script(schema: str) -> str:
    """One transaction that brings any earlier version, or none, up to date. It can be repeated."""
    steps = (
        _STEP.format(
            version=version,
            body="\n".join(
                file.read_text("utf-8") for file in sorted(_MIGRATIONS.glob(f"{version:04}/*.sql"))
            ),
        )
        for version in range(1, VERSION + 1)
    )
    sql = _PREAMBLE + "".join(steps).replace("/* pinned */", _PINNED) + "commit;\n"
    return qualify(sql, schema)


async def ensure(connection: Connection, schema: str, *, migrate: bool) -> bool:
    """Check that this code can use the schema, migrating if allowed. Returns whether it did."""
    encoding = connection.get_settings().server_encoding
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise SchemaError(f"the database's encoding is {encoding}: use a UTF8 database")
    if connection.get_server_version().major < 14:
        raise SchemaError("aioqueue needs Postgres 14 or later: upgrade the server")
    async with asyncio.timeout(30):
        version, needs = await _version(connection, schema)
    if needs > VERSION:
        raise SchemaError(
            f"schema {schema} is at version {version} and this aioqueue knows {VERSION}: "
            "upgrade the aioqueue package"
        )
    if version >= VERSION:
        return False
    if not migrate:
        problem = "is out of date" if version else "is not installed"
        raise SchemaError(f"schema {schema} {problem}: run `aioqueue migrate`")
    try:
        await connection.execute(script(schema), timeout=600)
    except (asyncpg.InsufficientPrivilegeError, asyncpg.DuplicateTableError) as error:
        raise SchemaError(
            f"cannot install schema {schema} ({error.args[0]}): have an administrator create an "
            "empty schema that this role owns, or run the output of `aioqueue migrate --sql`"
        ) from None
    return True


async def _version(connection: Connection, schema: str) -> tuple[int, int]:
    # Asking first keeps an error out of the server's log.
    if not await connection.fetchval(
        "select to_regclass($1) is not null", f'"{schema}".migrations'
    ):
        return 0, 0
    [(version, needs)] = await connection.fetch(
        f'select coalesce(max(version), 0), coalesce(max(needs), 0) from "{schema}".migrations'
    )
    return version, needs
