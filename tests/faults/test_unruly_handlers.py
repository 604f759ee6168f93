"""Whatever a handler raises, or is, harms no item but its own."""

import asyncio
import functools
import sys
from contextlib import suppress
from dataclasses import dataclass

import pytest

from aioqueue import ConfigurationError, DelayedRequeue, FailItem, Requeue, SuspendQueue
from tests.faults.rig import register, running
from tests.support import eventually
from tests.support.items import emptied
from tests.support.workers import Gate


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Falsy(Exception):
    def __len__(self):
        return 0


async def await_a_cancelled_task():
    task = asyncio.create_task(asyncio.sleep(60))
    task.cancel()
    await task


async def cancel_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(60)


async def call_exit():
    sys.exit(3)


async def be_its_own_cause():
    error = ValueError()
    raise error from error


def raising(make):
    async def act():
        raise make()

    return act


MISDEEDS = [
    ("CancelledError", await_a_cancelled_task),
    ("CancelledError", cancel_itself),
    ("SystemExit", call_exit),
    ("ValueError", be_its_own_cause),
    ("KeyError", raising(lambda: ExceptionGroup("two", [ValueError(), KeyError()]))),
    ("SystemExit", raising(lambda: BaseExceptionGroup("two", [SystemExit(), KeyError()]))),
    ("Unprintable", raising(Unprintable)),
    ("Frozen", raising(lambda: Frozen(1))),
    ("Falsy", raising(Falsy)),
    ("StopIteration", raising(StopIteration)),
    ("TimeoutError", raising(TimeoutError)),
]


async def test_only_the_item_that_misbehaves_fails(app, kind, mode):
    async def act(data):
        if data != "good":
            await MISDEEDS[data][1]()

    queue = app.queue("q")
    register(app, kind, act, max_attempts=1)
    await queue.create_items(each for n in range(len(MISDEEDS)) for each in (n, "good"))
    async with running(app, mode) as report:
        await emptied(queue)

    assert (report["q"].done, report["q"].failed) == (len(MISDEEDS), len(MISDEEDS))
    for (name, _), item in zip(MISDEEDS, await queue.items("failed"), strict=True):
        assert name in item.error


async def test_generator_exit_is_a_failure_like_any_other(app):
    @app.worker("q", max_attempts=1)
    async def act(data):
        raise GeneratorExit

    await app.queue("q").create_item(1)
    assert (await app.cron())["q"].failed == 1


@pytest.mark.parametrize(
    ("error", "state", "counter"),
    [
        (FailItem("no"), "failed", "failed"),
        (DelayedRequeue(600), "delayed", "requeued"),
        (SuspendQueue(), "ready", "released"),
        (Requeue(), "done", "requeued"),
    ],
)
async def test_a_control_exception_keeps_its_meaning_in_a_group(app, kind, error, state, counter):
    errors = [ExceptionGroup("outer", [KeyError(), ExceptionGroup("inner", [error])])]

    async def act(data):
        if errors:
            raise errors.pop()

    register(app, kind, act, keep_done=600)
    id = await app.queue("q").create_item(1)
    report = await app.cron()

    item = await app.queue("q").get_item(id)
    assert (item.state, item.attempt, getattr(report["q"], counter)) == (state, 1, 1)


@pytest.mark.parametrize("base", [SuspendQueue, DelayedRequeue])
async def test_a_control_exception_may_have_a_constructor_of_its_own(app, base):
    class Busy(base):
        def __init__(self, status):
            self.status = status

    @app.worker("q")
    async def act(data):
        raise Busy(503)

    await app.queue("q").create_item(1)
    report = await app.cron()

    assert report["q"].released + report["q"].requeued == 1
    assert [(item.state, item.attempt) for item in await app.queue("q").items()] == [("ready", 1)]


@pytest.mark.parametrize("wraps", [functools.wraps, lambda _: lambda wrapper: wrapper])
@pytest.mark.parametrize("options", [{}, {"batch_size": 1}], ids=["single", "batch"])
async def test_an_async_handler_behind_a_plain_decorator_is_awaited(app, wraps, options):
    finished = []

    async def handler(data):
        await asyncio.sleep(0.01)
        finished.append(data)
        if len(finished) == 2:
            raise FailItem

    @app.worker("q", concurrency=1, **options)
    @wraps(handler)
    def wrapper(data):
        return handler(data)

    await app.queue("q").create_items([1, 2])
    report = await app.cron()

    assert (len(finished), report["q"].done, report["q"].failed) == (2, 1, 1)


def generator(data):
    yield


async def async_generator(data):
    yield


class GeneratingWorker:
    async def process_item(self, data):
        yield


@pytest.mark.parametrize(
    "handler", [generator, async_generator, GeneratingWorker, functools.partial(generator)]
)
def test_a_generator_is_refused_at_registration(make_app, handler):
    with pytest.raises(ConfigurationError, match="generator"):
        make_app().worker("q")(handler)


@pytest.mark.parametrize("hidden", [generator, async_generator])
async def test_a_generator_that_a_decorator_hides_is_not_done(app, hidden):
    app.worker("q", max_attempts=1)(lambda data: hidden(data))
    await app.queue("q").create_item(1)
    await app.cron()

    [item] = await app.queue("q").items("failed")
    assert "generator" in item.error


@pytest.mark.parametrize("kind", ["async", "batch"])
@pytest.mark.parametrize("reason", ["timeout", "deadline", "stop"])
async def test_swallowing_a_cancellation_does_not_count_as_done(make_app, kind, reason):
    app, gate = make_app(stop_timeout=0), Gate()

    async def act(data):
        with suppress(asyncio.CancelledError):
            await gate(data)

    options = {"timeout": {"timeout": 0.05}, "deadline": {"cron_time": 2, "grace": 0}, "stop": {}}
    register(app, kind, act, retry_delay=600, **options[reason])
    async with app:
        await app.queue("q").create_item(1)
        async with running(app, "working" if reason == "stop" else "cron") as report:
            await eventually(lambda: gate.started)
        [item] = await app.queue("q").items()

    assert (gate.cancelled, report["q"].done) == ([1], 0)
    assert (item.state, item.attempt) == (("delayed", 2) if reason == "timeout" else ("ready", 1))
