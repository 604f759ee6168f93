"""A busy producer's transactions leave NOTIFY out, and the app follows up once they have ended."""

import asyncio


async def test_every_transaction_of_a_busy_producer_is_announced_after_its_commit(
    app, connect, schema
):
    listener, producer = await connect(), await connect()
    announced = asyncio.Queue()
    await listener.add_listener(schema, lambda *args: announced.put_nowait(args[-1].split()[-1]))
    names = {f"q{number}" for number in range(50)}

    async with producer.transaction():
        ids = [await app.queue(name).create_item(1, connection=producer) for name in names]
        await listener.execute("select pg_sleep(0.05)")  # long enough for several follow-ups
        assert announced.empty()

    async with asyncio.timeout(30):
        assert {await announced.get() for _ in names} == names
    assert ids == list(range(1, 51))
