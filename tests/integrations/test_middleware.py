"""`around_items`."""

import threading
from collections.abc import Iterator
from contextlib import suppress

import pytest

import aioqueue


async def test_middleware_nests_in_order_around_services_and_the_handler(app):
    events = []

    @app.around_items
    async def outer(items):
        events.append(("outer", [item.data for item in items]))
        yield
        events.append("outer ends")

    @app.around_items
    def inner(items):
        events.append("inner")
        yield
        events.append("inner ends")

    @app.service(scope="item")
    def service() -> Iterator[str]:
        yield "service"
        events.append("service ends")

    @app.worker("q")
    async def handler(data, service: str):
        events.append(service)

    await app.queue("q").create_item(7)
    await app.run("q")
    assert events[:3] == [("outer", [7]), "inner", "service"]
    assert events[3:] == ["service ends", "inner ends", "outer ends"]


async def test_plain_middleware_joins_a_plain_handler_in_its_thread(app):
    threads = {}

    def note(name):
        threads[name] = threading.get_ident()

    @app.around_items
    def plain(items):
        note("before")
        yield
        note("after")

    @app.around_items
    async def on_loop(items):
        note("async")
        yield

    app.worker("q")(lambda data: note("handler"))
    await app.queue("q").create_item(1)
    await app.run("q")
    assert threads["before"] == threads["handler"] == threads["after"] != threads["async"]
    assert threads["async"] == threading.get_ident()


async def test_a_batch_is_one_call(app):
    calls = []

    @app.around_items
    def note(items):
        calls.append([(item.id, item.data) for item in items])
        yield

    @app.worker("q")
    class Batches(aioqueue.BatchWorker[str]):
        async def process_items(self, data):
            pass

    ids = await app.queue("q").create_items(["a", "b", "c"])
    await app.run("q")
    assert calls == [list(zip(ids, "abc", strict=True))]


def swallows(items):
    with suppress(Exception):
        yield


def replaces(items):
    try:
        yield
    except ZeroDivisionError:
        raise aioqueue.FailItem("hopeless") from None


def raises_first(items):
    raise KeyError("early")
    yield


def raises_last(items):
    yield
    raise KeyError("late")


def never_yields(items):
    yield from ()


@pytest.mark.parametrize("plain", [True, False])
@pytest.mark.parametrize(
    ("middleware", "divisor", "state", "error"),
    [
        (swallows, 0, "delayed", "ZeroDivisionError"),
        (replaces, 0, "failed", "hopeless"),
        (raises_first, 0, "delayed", "early"),
        (raises_last, 1, "delayed", "late"),
        (never_yields, 1, "delayed", "didn't yield"),
    ],
)
async def test_errors(app, plain, middleware, divisor, state, error):
    async def handler(data):
        return 1 / data

    app.around_items(middleware)
    app.worker("q", retry_delay=3600)((lambda data: 1 / data) if plain else handler)
    id = await app.queue("q").create_item(divisor)
    await app.run("q")
    item = await app.queue("q").get_item(id)
    assert item.state == state
    assert error in item.error.splitlines()[0]


def test_middleware_must_be_a_generator(make_app):
    with pytest.raises(aioqueue.ConfigurationError, match="must be a generator"):
        make_app().around_items(lambda items: None)
