"""OpenTelemetry spans, after the semantic conventions for messaging."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from aioqueue._app import App
from aioqueue._model.failure import summary
from aioqueue._model.item import Item
from aioqueue.integrations._failure import failure

try:
    from opentelemetry import context, propagate, trace
except ModuleNotFoundError as error:
    raise ImportError("tracing needs OpenTelemetry: pip install opentelemetry-api") from error

__all__ = ["instrument"]

_instrumented: WeakSet[App] = WeakSet()


def instrument(app: App, tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace enqueues and handler calls. Call it in producers and workers; a repeat does nothing.

    An item's span continues its producer's trace. A batch's span links to each producer.
    """
    if app in _instrumented:
        return
    _instrumented.add(app)
    tracer = trace.get_tracer("aioqueue", tracer_provider=tracer_provider)

    @app.around_create
    def send(queue: str, count: int, metadata: dict[str, str]) -> Iterator[None]:
        attributes = {"messaging.batch.message_count": count} if count > 1 else {}
        with _span(tracer, "send", queue, attributes) as span:
            propagate.inject(metadata)
            try:
                yield
            except Exception as error:
                _record(span, error)
                raise

    @app.around_items
    def process(items: list[Item[Any]]) -> Iterator[None]:
        origins = [propagate.extract(item.metadata) for item in items]
        links = [
            trace.Link(producer, {"messaging.message.id": str(item.id)})
            for item, origin in zip(items, origins, strict=True)
            if (producer := trace.get_current_span(origin).get_span_context()).is_valid
        ]
        attributes: dict[str, str | int] = {"messaging.batch.message_count": len(items)}
        parent = context.Context()
        if len(items) == 1:
            [item], [parent] = items, origins
            attributes = {"messaging.message.id": str(item.id), "aioqueue.attempt": item.attempt}
        token = context.attach(parent)  # which brings the producer's baggage too
        try:
            with _span(tracer, "process", items[0].queue, attributes, links) as span:
                try:
                    yield
                except BaseException as error:
                    if (cause := failure(error)) is not None:
                        _record(span, cause)
                    raise
        finally:
            context.detach(token)


@contextmanager
def _span(
    tracer: trace.Tracer,
    operation: str,
    queue: str,
    attributes: dict[str, Any],
    links: Sequence[trace.Link] = (),
) -> Iterator[trace.Span]:
    with tracer.start_as_current_span(
        f"{operation} {queue}",
        kind=trace.SpanKind.PRODUCER if operation == "send" else trace.SpanKind.CONSUMER,
        attributes={
            "messaging.system": "aioqueue",
            "messaging.destination.name": queue,
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            **attributes,
        },
        links=links,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        yield span


def _record(span: trace.Span, error: BaseException) -> None:
    kind = type(error)
    span.set_attribute(
        "error.type", f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    )
    span.set_status(trace.StatusCode.ERROR, summary(error))
    span.record_exception(error)
