"""Metrics, read back through prometheus_client."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import aioqueue
from aioqueue.integrations.prometheus import instrument, serve
from tests.support import eventually
from tests.support.addresses import HOST, is_listening

NAME = 'a "queue"\\ {é}'


def samples(text):
    return {
        (sample.name.removeprefix("aioqueue_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def scrape(port):
    async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
        return samples((await client.get(f"http://{HOST}:{port}/metrics")).text)


async def test_depth_lag_outcomes_and_durations(app):
    @app.worker(NAME, max_attempts=1)
    def handler(data):
        time.sleep(0.01)
        return 1 / data

    queue = app.queue(NAME)
    async with serve(app, 0) as port:
        assert (await scrape(port))["outcomes_total", NAME, "done"] == 0
        await queue.create_items([1, 1, 0])
        await app.run(NAME)
        await queue.create_items([1, 1], delay=3600)
        await queue.create_item(1, run_at=datetime.now(UTC) - timedelta(seconds=1))
        await app.queue("other").pause()
        found = await scrape(port)
    assert [found["items", NAME, state] for state in ("ready", "delayed", "failed")] == [1, 2, 1]
    assert [found["outcomes_total", NAME, kind] for kind in ("done", "failed")] == [2, 1]
    assert found["handler_duration_seconds_count", NAME] == 3
    assert found["handler_duration_seconds_sum", NAME] >= 0.03
    assert found["lag_seconds", NAME] > 0
    assert (found["paused", NAME], found["paused", "other"], found["up",]) == (0, 1, 1)
    assert not is_listening(port)
    assert b"aioqueue" not in generate_latest(REGISTRY)


async def test_serve_uses_the_instrumented_registry_and_counts_once(app):
    registry = CollectorRegistry()
    instrument(app, registry)
    instrument(app, registry)
    app.worker("q")(lambda data: None)
    await app.queue("q").create_item(1)
    async with serve(app, 0) as port:
        await app.run("q")
        found = await scrape(port)
    assert found["handler_duration_seconds_count", "q"] == 1
    assert all(not name.startswith("python_") for name, *_ in found)


async def test_a_scrape_on_the_apps_own_loop(app):
    instrument(app, registry := CollectorRegistry())
    await app.queue("q").create_item(1)
    labels = {"queue": "q", "state": "ready"}
    assert await eventually(lambda: registry.get_sample_value("aioqueue_items", labels)) == 1


async def test_an_outage_shows_as_down_and_not_as_stale_counts(make_app, relay):
    async with make_app(relay.dsn) as app:
        instrument(app, registry := CollectorRegistry())
        await app.queue("q").create_item(1)
        before = samples((await asyncio.to_thread(generate_latest, registry)).decode())
        relay.cut()
        after = samples((await asyncio.to_thread(generate_latest, registry)).decode())
    assert (before["up",], before["items", "q", "ready"]) == (1, 1)
    assert (after["up",], after.get(("items", "q", "ready"))) == (0, None)


async def test_a_port_in_use_is_named(make_app):
    app = make_app()
    async with serve(app, 0) as port:
        with pytest.raises(aioqueue.ConfigurationError, match=f"cannot serve metrics on .*{port}"):
            async with serve(app, port):
                pass
