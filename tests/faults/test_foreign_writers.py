"""Items that arrive through other people's connections, and through plain SQL."""

import json
from dataclasses import dataclass

import asyncpg
import pytest

from aioqueue import App
from tests.faults.rig import register, running
from tests.support.items import emptied
from tests.support.workers import Gate


@dataclass
class Order:
    number: int


@pytest.mark.parametrize("payload", [{"b": [1, None], "a": "é"}, '"quoted"', "[1]", None])
async def test_a_connection_with_its_own_json_codec_sends_the_same_payload(app, conn, payload):
    for name in "json", "jsonb":
        await conn.set_type_codec(name, encoder=json.dumps, decoder=json.loads, schema="pg_catalog")
    gate = Gate(open=True)
    register(app, "async", gate)
    await app.queue("q").create_item(payload, connection=conn)
    await app.queue("q").create_items([payload], connection=conn, unique_key="u")
    await app.cron()

    assert gate.started == [payload, payload]


async def test_a_transaction_that_rolls_back_leaves_no_item(app, conn):
    transaction = conn.transaction()
    await transaction.start()
    await app.queue("q").create_item(1, connection=conn, key="k")
    await transaction.rollback()

    assert await app.queue("q").items() == []


MISFITS = ['{"number": "one"}', "[1]", "null", '{"number": 1e999}', r'"\ud800"']
MISFITS.append("[" * 2000 + "]" * 2000)


@pytest.mark.parametrize("shape", ["async", "plain", "batch"])
async def test_a_wrongly_shaped_row_fails_alone_and_is_kept(app, conn, schema, shape, mode):
    seen = []

    async def one(data: Order):
        seen.append(data.number)

    def plain(data: Order):
        seen.append(data.number)

    async def batch(data: list[Order]):
        seen.extend(order.number for order in data)

    handler = {"async": one, "plain": plain, "batch": batch}[shape]
    app.worker("q", max_attempts=1, **{"batch_size": 10} if shape == "batch" else {})(handler)
    queue = app.queue(handler)
    for number, misfit in enumerate(MISFITS):
        await queue.create_item(Order(number))
        await conn.execute(f"select {schema}.create_item('q', $1::text)", misfit)
    assert len(await queue.items()) == 2 * len(MISFITS)
    async with running(app, mode):
        await emptied(queue)

    assert sorted(seen) == list(range(len(MISFITS)))
    failed = await queue.items("failed")
    assert [item.error.partition(":")[0] for item in failed] == ["PayloadError"] * len(MISFITS)
    assert [item.data for item in failed[:3]] == [{"number": "one"}, [1], None]
    stored = await conn.fetch(f"select data from {schema}.finished order by id")
    assert [text for (text,) in stored] == MISFITS


async def test_a_row_that_no_worker_would_claim_is_refused(app, conn, schema):
    for statement in (
        f"select {schema}.create_item('q', '1', priority => 9)",
        f"select {schema}.create_item('q', '1', run_at => 'infinity')",
        f"select {schema}.create_item('q', 'not json')",
    ):
        with pytest.raises(asyncpg.DataError):
            await conn.execute(statement)


async def test_a_foreign_notification_is_ignored(app, conn, schema):
    register(app, "async", Gate(open=True))
    async with app.working():
        for message in "", "x", "a b q", "nan nan q", "inf inf q", "-inf -inf q", "1e300 0 q":
            await app.queue("q").create_item(1)
            await conn.execute("select pg_notify($1, $2)", schema, message)
            await emptied(app.queue("q"))


async def test_invalid_text_is_refused_where_postgres_would_store_it(
    postgres, admin_dsn, schema, connect
):
    # SQL_ASCII takes any bytes, and one such row would fail every claim that includes it.
    postgres.sql(f"create database {schema} template template0 encoding 'SQL_ASCII' locale 'C'")
    dsn = f"{admin_dsn.rpartition('/')[0]}/{schema}"
    app, gate, conn = App(dsn), Gate(open=True), await connect(dsn)
    register(app, "async", gate)
    async with app:
        await app.queue("q").create_item("é")
        for arguments in r"""E'"\xe9"'""", r"1, key => E'\xe9'":
            with pytest.raises(asyncpg.CharacterNotInRepertoireError):
                await conn.execute(f"select aioqueue.create_item('q', {arguments})")
        await app.cron()

    assert gate.started == ["é"]
