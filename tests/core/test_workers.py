"""The shapes that a worker may have, and its options."""

import functools
import sys
import threading
from dataclasses import asdict
from datetime import timedelta
from typing import Generic, TypeVar

import pytest

import aioqueue
from aioqueue import ConfigurationError, PayloadError, QueueWorker, UnknownQueue, WorkerDefinition
from tests.support.workers import Point, collect, outcome

T = TypeVar("T")
K = TypeVar("K")
P = TypeVar("P", bound=Point)


def note(data):
    """Keep, as the item's result, what the handler got and where it ran."""
    return [repr(data), threading.current_thread() is not threading.main_thread()]


def decorated(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


async def async_function(data: Point):
    return note(data)


def plain_function(data: Point):
    return note(data)


async def quoted_annotation(data: "Point"):
    return note(data)


async def with_prefix(prefix, data: Point):
    return note(data)


class AsyncClass(QueueWorker[Point]):
    async def process_item(self, data):
        return note(data)


class PlainClass(QueueWorker[Point]):
    def process_item(self, data: Point):
        return note(data)


class NoBase:
    async def process_item(self, data: Point):
        return note(data)


class Static(QueueWorker):
    @staticmethod
    async def process_item(data: Point):
        return note(data)


class CallableObject:
    async def __call__(self, data: Point):
        return note(data)


class Base(QueueWorker[T]):
    async def process_item(self, data: T):
        return note(data)


class Keyed(Base[dict[K, T]], Generic[T, K]):
    pass


class Mixin:
    async def process_item(self, data):
        return note(data)


class Specialised(Base[Point]): ...


class Grandchild(Specialised): ...


class Reordered(Keyed[Point, str]): ...


class Mixed(Mixin, QueueWorker[Point]): ...


class Bounded(QueueWorker[P]):
    async def process_item(self, data: P):
        return note(data)


class Forward(QueueWorker["Point"]):
    async def process_item(self, data):
        return note(data)


class Nested:
    Data = Point

    async def process_item(self, data: "Data"):
        return note(data)


SHAPES = {
    "async function": async_function,
    "plain function": plain_function,
    "quoted annotation": quoted_annotation,
    "decorated": decorated(async_function),
    "partial": functools.partial(with_prefix, "x"),
    "bound method": NoBase().process_item,
    "callable object": CallableObject(),
    "async class": AsyncClass,
    "plain class": PlainClass,
    "class with no base": NoBase,
    "static method": Static,
    "generic base": Specialised,
    "generic grandparent": Grandchild,
    "reordered variables": Reordered,
    "mixin": Mixed,
    "bounded variable": Bounded,
    "quoted base argument": Forward,
    "type in the class": Nested,
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_worker_gets_its_own_type_and_only_plain_ones_a_thread(app, shape):
    worker = SHAPES[shape]
    data = {"a": Point(1, 2)} if worker is Reordered else Point(1, 2)
    assert app.worker("q", keep_done=60)(worker) is worker
    queue = app.queue(worker)
    with pytest.raises(PayloadError):
        await queue.create_item("a point")
    id = await queue.create_item(data)
    assert outcome((await app.run(worker))["q"]) == ("empty", {"done": 1})
    assert (await queue.get_item(id)).result == [repr(data), shape.startswith("plain")]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
async def test_type_parameters_work_with_postponed_annotations(project):
    process = await project.script("""
        from __future__ import annotations
        from aioqueue import App, QueueWorker

        class Base[T](QueueWorker[T]):
            async def process_item(self, data: T): ...

        @(app := App()).worker("q")
        class Numbers(Base[int]): ...

        app.queue(Numbers).sync.create_item("one")
    """).finish(1)
    assert "PayloadError" in process.stderr


async def test_a_bound_method_names_its_queue(app):
    client = NoBase()
    app.worker("q")(client.process_item)
    assert app.queue(client.process_item).name == "q"


async def test_plain_json_sent_by_name_is_rebuilt_for_the_worker(app):
    app.worker("q", keep_done=60)(async_function)
    await app.queue("q").create_items([{"x": 1}, Point(1)])
    await app.cron()
    assert [item.result[0] for item in await app.queue("q").items("done")] == [repr(Point(1))] * 2


async def test_one_class_serves_many_queues_with_one_instance_for_each_run(app):
    instances = []

    @app.worker("a", title="First")
    @app.worker("b")
    class Shared(QueueWorker[int]):
        def __init__(self, definition: WorkerDefinition):
            self.seen = [definition.title]
            instances.append(self.seen)

        async def process_item(self, data):
            self.seen.append(data)

    for name, values in ("a", [1, 2]), ("a", [3]), ("b", [4, 5]):
        await app.queue(name).create_items(values)
        await app.cron()
    assert instances == [["First", 1, 2], ["First", 3], ["b", 4, 5]]
    with pytest.raises(ConfigurationError, match="several queues"):
        app.queue(Shared)


@pytest.mark.parametrize("standalone", [False, True])
def test_a_subclass_does_not_inherit_the_registration(make_app, standalone):
    app = make_app()

    @(aioqueue if standalone else app).worker("parent")
    class Parent(AsyncClass): ...

    class Child(Parent): ...

    assert app.queue(Parent).name == "parent"
    with pytest.raises(UnknownQueue, match="Child"):
        app.queue(Child)


def test_the_default_options(make_app):
    collect(app := make_app())
    defaults = {"name": "q", "title": "q", "cron_time": 15, "concurrency": 10, "timeout": 3600}
    defaults |= {"lease_time": 30, "max_attempts": 25, "retry_delay": 1}
    assert asdict(app.workers["q"]).items() >= defaults.items()


@pytest.mark.parametrize("option", ["cron_time", "grace", "timeout", "lease_time", "retry_delay"])
def test_a_duration_may_be_a_timedelta(make_app, option):
    collect(app := make_app(), **{option: timedelta(minutes=2)})
    assert getattr(app.workers["q"], option) == 120


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("cron_time", -1),
        ("grace", "1"),
        ("concurrency", 0),
        ("concurrency", 1.5),
        ("timeout", 0),
        ("lease_time", None),
        ("max_attempts", 0),
        ("retry_delay", float("nan")),
        ("concurency", 1),
    ],
)
def test_a_bad_option_is_refused_at_registration(make_app, option, value):
    with pytest.raises(ConfigurationError, match=f"'q'.*{option}"):
        collect(make_app(), **{option: value})


class Unfinished(QueueWorker[int]): ...


async def takes_nothing(): ...


@pytest.mark.parametrize(
    ("worker", "cause"),
    [(Unfinished, "process_item"), (Point, "process_item"), (takes_nothing, "first parameter")],
)
def test_what_cannot_work_is_refused_at_registration(make_app, worker, cause):
    with pytest.raises(ConfigurationError, match=cause):
        make_app().worker("q")(worker)


def test_a_worker_needs_a_queue_of_its_own(make_app):
    collect(app := make_app())
    with pytest.raises(ConfigurationError, match="has a worker already"):
        collect(app)
    with pytest.raises(ConfigurationError, match="needs a queue name"):
        app.worker(async_function)
