"""Spans, read back from the real SDK."""

import asyncio

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

import aioqueue
from aioqueue.integrations.opentelemetry import instrument


@pytest.fixture
def provider():
    return TracerProvider(shutdown_on_exit=False)


@pytest.fixture
def spans(app, provider):
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    instrument(app, provider)
    instrument(app, provider)
    return lambda name: [span for span in exporter.get_finished_spans() if span.name == name]


@pytest.mark.parametrize("plain", [True, False])
async def test_an_item_continues_its_producers_trace(app, provider, spans, plain):
    tracer = provider.get_tracer("test")

    def work(data):
        tracer.start_span("inside", attributes={"tenant": baggage.get_baggage("tenant")}).end()

    async def handler(data):
        work(data)

    queue = app.queue(app.worker("mail")(work if plain else handler))
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with tracer.start_as_current_span("request") as request:
        id = queue.sync.create_item("secret") if plain else await queue.create_item("secret")
    context.detach(token)
    await app.run("mail")

    [send], [process], [inside] = spans("send mail"), spans("process mail"), spans("inside")
    assert send.parent.span_id == request.context.span_id
    assert process.parent.span_id == process.links[0].context.span_id == send.context.span_id
    assert inside.parent.span_id == process.context.span_id
    assert inside.context.trace_id == request.context.trace_id
    assert inside.attributes["tenant"] == "acme"
    assert (send.kind, process.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
    assert process.attributes == {
        "messaging.system": "aioqueue",
        "messaging.destination.name": "mail",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.message.id": str(id),
        "aioqueue.attempt": 1,
    }
    assert send.attributes["messaging.operation.type"] == "send"


async def test_a_batch_links_to_each_traced_producer(app, spans, conn, schema):
    @app.worker("q")
    class Batches(aioqueue.BatchWorker[int]):
        async def process_items(self, data):
            pass

    ids = await app.queue("q").create_items([1, 2]) + await app.queue("q").create_items([3])
    await conn.execute(f"select {schema}.create_item('q', 4)")
    await app.run("q")

    [process], [first, second] = spans("process q"), spans("send q")
    assert process.parent is None
    assert process.attributes["messaging.batch.message_count"] == 4
    assert first.attributes["messaging.batch.message_count"] == 2
    assert [(x.context.span_id, x.attributes["messaging.message.id"]) for x in process.links] == [
        (send.context.span_id, str(id))
        for send, id in zip([first, first, second], ids, strict=True)
    ]


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (aioqueue.Requeue(), None),
        (aioqueue.DelayedRequeue(60), None),
        (ExceptionGroup("", [aioqueue.SuspendQueue()]), None),
        (aioqueue.FailItem("no"), "aioqueue._model.errors.FailItem"),
        (KeyError("k"), "KeyError"),
        (None, "TimeoutError"),
    ],
)
async def test_only_failures_are_errors(app, spans, error, kind):
    @app.worker("q", timeout=None if error else 0.05)
    async def handler(data):
        raise error or await asyncio.Future()

    await app.queue("q").create_item(1)
    await app.run("q", items_limit=1)
    [span] = spans("process q")
    assert span.attributes.get("error.type") == kind
    assert span.status.status_code == (StatusCode.ERROR if kind else StatusCode.UNSET)
    assert len(span.events) == bool(kind)


async def test_a_stop_is_not_an_error(app, spans):
    app.stop_timeout, started = 0, asyncio.Event()

    @app.worker("q")
    async def handler(data):
        started.set()
        await asyncio.Future()

    await app.queue("q").create_item(1)
    async with app.working():
        await started.wait()
    assert [span.status.status_code for span in spans("process q")] == [StatusCode.UNSET]


async def test_a_failed_enqueue_is_an_error(app, spans):
    with pytest.raises(TypeError):
        await app.queue("q").create_item(1, connection=object())
    assert [span.attributes["error.type"] for span in spans("send q")] == ["TypeError"]
