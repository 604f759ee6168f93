"""Injection by type."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Annotated

import pytest

from aioqueue import App, ConfigurationError, QueueWorker, WorkerDefinition, current_item
from tests.support.workers import outcome


class Client: ...


class Session: ...


def plain() -> Client:
    return Client()


async def awaited() -> Client:
    return Client()


def generator() -> Iterator[Client]:
    yield Client()


async def async_generator() -> AsyncIterator[Client]:
    yield Client()


async def run_items(app, *values):
    await app.queue("q").create_items(values)
    return (await app.cron())["q"]


@pytest.mark.parametrize(("scope", "distinct"), [("app", 1), ("item", 2)])
@pytest.mark.parametrize(
    "factory",
    [plain, awaited, generator, async_generator, asynccontextmanager(async_generator), Client],
)
async def test_any_kind_of_factory_serves_its_scope(app, factory, scope, distinct):
    app.service(scope=scope)(factory)
    clients = set()

    @app.worker("q")
    async def work(data, client: Client):
        clients.add(client)

    await run_items(app, 1, 2)
    assert [type(client) for client in clients] == [Client] * distinct


async def test_services_are_built_on_first_need_and_closed_with_the_app(make_app):
    app, events = make_app(), []

    @app.service
    async def session(client: Client) -> AsyncIterator[Session]:
        events.append("+session")
        yield Session()
        await app.queue("farewell").create_item(1)
        events.append("-session")

    @app.service
    async def client() -> AsyncIterator[Client]:
        events.append("+client")
        await asyncio.sleep(0.01)
        yield Client()
        events.append("-client")

    @app.worker("q")
    @app.worker("other")
    async def work(data, session: Session, client: Client): ...

    for _ in range(2):
        events.clear()
        async with app:
            await app.cron()
            assert events == []
            await app.queue("other").create_item(1)
            await run_items(app, 1)
            await run_items(app, 2)
            assert events == ["+client", "+session"]
        assert events[2:] == ["-session", "-client"]


async def test_what_a_constructor_can_ask_for(app):
    provided, got = Client(), []
    app.provide(Client, provided)
    app.provide(Annotated[str, "mail"], "for mail")

    @app.service
    def audit() -> Annotated[str, "audit"]:
        return "for audit"

    @app.worker("q", title="Mine")
    class Worker(QueueWorker[int]):
        def __init__(
            self,
            own: App,
            definition: WorkerDefinition,
            client: "Client",
            audit: Annotated[str, "audit"],
            *,
            mail: Annotated[str, "mail"],
            optional: int = 5,
        ):
            got.extend([own, definition.title, client, audit, mail, optional])

        async def process_item(self, data): ...

    await run_items(app, 1)
    assert got == [app, "Mine", provided, "for audit", "for mail", 5]


async def test_an_optional_parameter_gets_its_service_if_there_is_one(app):
    app.provide(Client, provided := Client())
    got = []

    @app.worker("q")
    async def work(data, client: Client | None = None, session: Session | None = None):
        got.extend([client, session])

    await run_items(app, 1)
    assert got == [provided, None]


async def test_an_item_service_sees_the_exception_and_closes_before_done(app):
    events = []

    @app.service(scope="item")
    async def session(own: App) -> AsyncIterator[Session]:
        item = current_item()
        try:
            yield Session()
        except KeyError as error:
            events.append(error.args[0])  # swallowing it does not make the item done
        else:
            events.append((await own.queue("q").get_item(item.id)).state)
            if item.data == "bad commit":
                raise OSError("could not commit")

    @app.worker("q", concurrency=1)
    class Worker(QueueWorker[str]):
        async def process_item(self, data, session: Session):
            if data == "bad":
                raise KeyError("seen")

    report = await run_items(app, "good", "bad", "bad commit")
    assert outcome(report) == ("empty", {"done": 1, "retried": 2})
    assert events == ["running", "seen", "running"]
    errors = [item.error.splitlines()[0] for item in await app.queue("q").items()]
    assert errors == ["KeyError: 'seen'", "OSError: could not commit"]


async def test_a_plain_item_service_is_built_once_in_its_handlers_thread(app):
    threads = []

    @app.service(scope="item")
    def client() -> Iterator[Client]:
        threads.append(threading.current_thread())
        yield Client()
        threads.append(threading.current_thread())

    @app.service(scope="item")
    def session(client: Client) -> Session:
        return Session()

    @app.worker("q")
    def work(data, session: Session, client: Client):
        threads.append(threading.current_thread())

    await run_items(app, 1)
    assert threads == [threads[0]] * 3
    assert threads[0] is not threading.current_thread()


async def test_a_service_that_fails_charges_no_item_and_is_tried_again(app):
    errors = [OSError("no route")]

    @app.service
    def client() -> Client:
        if errors:
            raise errors.pop()
        return Client()

    @app.worker("q")
    async def work(data, client: Client): ...

    report = await run_items(app, 1)
    assert (outcome(report), report.error) == (("error", {}), "OSError: no route")
    assert (await run_items(app)).done == 1


async def needs_client(data, remote: Client): ...


async def needs_anything(data, remote): ...


async def by_position(data, remote: Client, /): ...


class KeepsClient:
    def __init__(self, remote: Client): ...

    async def process_item(self, data): ...


def from_session(session: Session) -> Client: ...


def from_client(client: Client) -> Session: ...


@pytest.mark.parametrize(
    ("worker", "services", "message"),
    [
        (needs_client, {}, "Client.*'remote' of needs_client"),
        (KeepsClient, {}, "Client.*'remote' of KeepsClient"),
        (by_position, {plain: "app"}, "'remote' of by_position"),
        (needs_anything, {}, "'remote' of needs_anything has no annotation"),
        (needs_client, {from_session: "app"}, "Session.*'session' of from_session"),
        (needs_client, {from_session: "app", from_client: "app"}, "circle"),
        (needs_client, {plain: "app", awaited: "app"}, "both provide Client"),
        (needs_client, {lambda: Client(): "app"}, "return annotation"),
        (KeepsClient, {plain: "item"}, "'remote' of KeepsClient outlives"),
    ],
)
async def test_bad_wiring_is_an_error_at_start_even_with_no_items(app, worker, services, message):
    app.worker("q")(worker)
    for factory, scope in services.items():
        app.service(scope=scope)(factory)
    for start in app.cron, lambda: app.run("q"), app.working().__aenter__:
        with pytest.raises(ConfigurationError, match=f"worker 'q'.*{message}"):
            await start()
