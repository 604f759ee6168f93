"""Text that Postgres cannot store, or that means something to SQL, a page or a terminal."""

import asyncio
import enum
import json
from dataclasses import dataclass

import pydantic
import pytest

from aioqueue import DelayedRequeue, FailItem, SuspendQueue, set_progress
from tests.faults.rig import register
from tests.support.items import emptied
from tests.support.workers import Gate

UNSTORABLE = {"nul": "a\0b", "surrogate": "a\ud800b", "huge": "x" * 10_000_000}
MARKUP = "<b>'\"; drop table items; --$1 %s {0} \\u0000 \x1b[31m\n[red]é"


@pytest.fixture(params=UNSTORABLE)
def text(request):
    return UNSTORABLE[request.param]


@pytest.fixture
def unlogged(caplog):
    """pytest-xdist cannot pass on a captured log that holds a lone surrogate."""
    caplog.set_level("CRITICAL", "aioqueue")


@pytest.mark.parametrize("error", [ValueError, FailItem])
async def test_in_an_error(app, kind, error, unlogged):
    async def act(data):
        if data != "good":
            raise error(UNSTORABLE[data])

    register(app, kind, act, max_attempts=1)
    await app.queue("q").create_items(["good", *UNSTORABLE, "good"])
    report = await app.cron()

    assert (report["q"].done, report["q"].failed, report["q"].ended) == (2, 3, "empty")
    errors = [item.error for item in await app.queue("q").items("failed")]
    for stored, start in zip(errors, [r"a\x00b", r"a\ud800b", "xxx"], strict=True):
        assert stored.startswith(f"{error.__name__}: {start}")
        assert len(stored) < 20_000


async def test_in_an_error_from_setup(app, text, unlogged):
    @app.worker("broken")
    class Broken:
        async def setup(self):
            raise ValueError(text)

        async def process_item(self, data): ...

    register(app, "async", Gate(open=True))
    for name in "broken", "q":
        await app.queue(name).create_item(1)
    report = await app.cron()

    assert (report["broken"].ended, report["q"].done) == ("error", 1)


async def test_in_a_result(app, text):
    async def act(data):
        return text if data else "good"

    register(app, "async", act, keep_done=600)
    await app.queue("q").create_items([0, 1, 0])
    await app.cron()

    results = [item.result for item in await app.queue("q").items("done")]
    assert results == ["good", None if "\ud800" in text else text, "good"]


async def test_in_progress(app):
    async def act(data):
        set_progress(UNSTORABLE[data])
        raise DelayedRequeue(600)

    register(app, "async", act, max_attempts=1)
    await app.queue("q").create_items(["nul", "surrogate"])
    await app.cron()

    kept, refused = await app.queue("q").items()
    assert kept.progress == UNSTORABLE["nul"]
    assert refused.error.startswith("PayloadError")


async def test_in_a_payload(app, conn, text):
    queue, gate, payload = app.queue("q"), Gate(open=True), {text: text[:9]}
    register(app, "async", gate, concurrency=1)
    stored = [] if "\ud800" in text else [payload]

    async def add(data, **options):
        if stored or data == "good":
            return await queue.create_item(data, **options)
        with pytest.raises(ValueError, match="surrogate"):
            await queue.create_item(data, **options)
        return None

    async with conn.transaction():
        for data in payload, "good":
            await add(data, connection=conn)
    await asyncio.gather(add("good"), add(payload), add("good"))
    await app.cron()

    assert gate.started.count("good") == 3
    assert [data for data in gate.started if data != "good"] == stored * 2


def test_in_a_queue_name(make_app, text):
    with pytest.raises(ValueError, match="queue name") as caught:
        make_app().queue(text)
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize("option", ["key", "unique_key"])
async def test_in_a_key(app, conn, text, option):
    queue = app.queue("q")
    async with conn.transaction():
        with pytest.raises(ValueError, match=option):
            await queue.create_items(
                [0, 1], connection=conn, **{option: ["good", text].__getitem__}
            )
        await queue.create_item("after", connection=conn)

    assert [item.data for item in await queue.items()] == ["after"]


async def test_markup_comes_back_as_it_went_in(app, caplog):
    async def act(data):
        raise FailItem(data)

    register(app, "async", act, MARKUP, title=MARKUP)
    queue = app.queue(MARKUP)
    async with app.working():
        await queue.create_item(MARKUP, key=MARKUP, unique_key=MARKUP)
        await emptied(queue)

    [item] = await queue.items()
    assert (item.queue, item.data, item.key) == (MARKUP,) * 3
    assert MARKUP in item.error
    assert caplog.messages
    assert not any("\x1b" in message or "\n" in message for message in caplog.messages)


async def test_a_reason_to_suspend_cannot_forge_a_log_line(app, caplog):
    async def act(data):
        raise SuspendQueue(MARKUP)

    register(app, "async", act)
    await app.queue("q").create_item(1)
    await app.cron()

    [message] = caplog.messages
    assert "drop table" in message
    assert "\x1b" not in message
    assert "\n" not in message


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Paint:
    colour: Colour


class Model(pydantic.BaseModel):
    colour: int


async def test_payloads_are_never_logged(app, conn, schema, caplog):
    caplog.set_level("DEBUG")
    secret = "hunter" + "2"
    errors = [ValueError(), FailItem(), DelayedRequeue(600), None, SuspendQueue()]

    async def act(data):
        if error := errors[data["n"]]:
            raise error

    register(app, "async", act, concurrency=1)
    await app.queue("q").create_items({"n": n, "card": secret} for n in range(len(errors)))

    @app.worker("dataclass", max_attempts=1)
    async def paint(data: Paint): ...

    @app.worker("pydantic", max_attempts=1)
    async def model(data: Model): ...

    for name in "dataclass", "pydantic":
        misfit = json.dumps({"colour": secret})
        await conn.execute(f"select {schema}.create_item($1, $2::text)", name, misfit)
    report = await app.cron()

    assert [each.failed for each in report.values()] == [1, 1, 1]
    assert caplog.text.count("PayloadError") >= 2
    assert secret not in caplog.text
