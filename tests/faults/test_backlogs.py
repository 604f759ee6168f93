"""The work that an item costs does not grow with what else is in the tables.

Each workload runs beside a small and a large backlog, and Postgres counts the pages it touches.
"""

import asyncio
import itertools
import time
from collections import Counter

import pytest

from aioqueue import App, DelayedRequeue, FailItem
from tests.faults.rig import register
from tests.support.backends import backends
from tests.support.waiting import wait_until
from tests.support.workers import Gate

SMALL, LARGE = 1_000, 100_000
TABLES = ["items", "finished", "edges", "wakes", "leases"]
_numbers = itertools.count()


async def claiming(app):
    await app.queue("q").create_items(range(5))
    assert len(await app.queue("q").claim_items(3)) == 3
    assert len(await app.queue("q").claim_items(3)) == 2
    assert await app.queue("q").claim_item() is None


async def settling_by_hand(app):
    queue = app.queue("q")
    await queue.create_items(range(3))
    first, second, third = await queue.claim_items(3)
    assert await queue.renew_item(first, 60)
    assert await queue.delete_item(first)
    assert await queue.delay_item(second, 600)
    assert await queue.release_item(third)
    assert await queue.cancel_items([third.id]) == 1
    assert (await queue.get_item(second.id)).state == "delayed"


async def working_off(app):
    await app.queue("q").create_items([1, 2, 3, "fail", "delay"])
    report = (await app.run("q"))["q"]
    assert (report.done, report.failed, report.requeued) == (3, 1, 1)


async def handling_failures(app):
    queue = app.queue("q")
    first, second = await queue.create_items(["fail", "fail"])
    child = await queue.create_item(1, after=first)
    assert (await app.run("q"))["q"].failed == 2
    assert (await queue.get_item(child)).blocked_by == first
    assert await queue.retry_failed([second]) == 1
    assert await queue.delete_items([first, second]) == 2


async def keys(app):
    await app.queue("q").create_items(range(4), key=lambda n: n % 2, unique_key=str)
    assert (await app.run("q"))["q"].done == 4


async def dependencies(app):
    parents = await app.queue("q").create_items(range(2))
    await app.queue("q").create_items(range(2), after=parents)
    assert (await app.run("q"))["q"].done == 4


WORKLOADS = [claiming, settling_by_hand, working_off, handling_failures, keys, dependencies]


class Site:
    """A schema with a backlog of `size` items of each sort that a claim must pass over."""

    def __init__(self, server, size):
        self.server, self.size, self.schema = server, size, f"backlog_{next(_numbers)}"
        server.create_schema(self.schema)
        self.app = App(server.dsn, schema=self.schema)

        @self.app.worker("q")
        async def act(data):
            if error := {"fail": FailItem(), "delay": DelayedRequeue(600)}.get(data):
                raise error

    def sql(self, text):
        return self.server.sql(text.format(s=self.schema, n=self.size))

    def fill(self):
        def many(value, share):
            return f"array_fill('{value}'::text, array[{self.size // share}])"

        self.sql(f"""
            select {{s}}.create_items('q', {many(0, 2)}, delay => 86400) is null;
            select {{s}}.create_items('q', {many(0, 2)}, delay => 86400, priority => 4) is null;
            select {{s}}.create_items('other', {many(0, 1)}) is null;
            select {{s}}.create_items('q', {many(0, 5)}, 86400, keys => {many("k", 5)}) is null;
            with children as (
                insert into {{s}}.items (queue, data, blocked)
                select 'q', '0', true from generate_series(1, {{n}} / 5) returning id
            ), edges as (
                insert into {{s}}.edges (parent, child, queue)
                select id - {{n}}, id, 'q' from children
            )
            insert into {{s}}.wakes (at, queue, child)
            select now() + '1 day', 'q', id from children;
            insert into {{s}}.finished
                (id, created_at, finished_at, attempt, priority, queue, state, data, key)
            select nextval('{{s}}.item_ids'), now(), now(), 1, 0, 'q', 'failed', '0', 'failed ' || n
            from generate_series(1, {{n}} / 5) n
        """)

    def vacuum(self, options):
        self.sql(f"vacuum ({options}) " + ", ".join("{s}." + table for table in TABLES))

    def pages(self, still_connected=0):
        """Backends report their counts as they exit, and before Postgres 15 with some delay."""
        wait_until(lambda: self.sql(OTHER_CLIENTS) == [(still_connected,)])
        if int(self.sql("show server_version_num")[0][0]) < 150000:
            time.sleep(0.6)
        rows = self.sql("""
            select relname::text, heap_blks_read + heap_blks_hit
            from pg_statio_user_tables where schemaname = '{s}'
            union all
            select indexrelname::text, idx_blks_read + idx_blks_hit
            from pg_statio_user_indexes where schemaname = '{s}'
        """)
        return Counter(dict(rows))

    async def install(self):
        await self.app.migrate()
        self.sql(";".join(f"alter table {{s}}.{t} set (autovacuum_enabled = off)" for t in TABLES))
        await asyncio.sleep(0.01)

    async def build(self, statistics):
        await self.install()
        if statistics == "of an empty, bloated table":
            self.fill()
            self.sql(";".join("delete from {s}." + table for table in TABLES))
            self.vacuum("analyze, truncate off")
        self.fill()
        if statistics == "fresh":
            self.vacuum("analyze")
        self.seen = self.pages()
        return self

    async def cost(self, workload):
        before = self.seen
        async with self.app:
            await workload(self.app)
        await asyncio.sleep(0.01)  # the loop closes the sockets
        self.seen = self.pages()
        return self.seen - before


OTHER_CLIENTS = """select count(*) from pg_stat_activity
                   where backend_type = 'client backend' and pid <> pg_backend_pid()"""


def grown(small, large):
    """The tables and indexes that cost more than one more level of an index explains."""
    assert small["items"]
    assert large["items"]
    polled = {"items": 150, "items_due": 200}  # a slow run polls more often; a scan costs more yet
    return {
        name: (small[name], pages)
        for name, pages in large.items()
        if pages > 2 * small[name] + polled.get(name, 40)
    }


@pytest.mark.parametrize("statistics", ["none", "fresh", "of an empty, bloated table"])
async def test_a_large_backlog_costs_the_same_pages(postgres, statistics):
    small, large = [await Site(postgres, size).build(statistics) for size in (SMALL, LARGE)]
    growth = {w.__name__: grown(await small.cost(w), await large.cost(w)) for w in WORKLOADS}
    for site in small, large:
        site.sql("drop schema {s} cascade")

    assert {name: found for name, found in growth.items() if found} == {}


async def test_plans_made_on_empty_tables_survive_a_backlog(postgres):
    async def cost(size):
        site = Site(postgres, size)
        await site.install()
        site.vacuum("analyze")
        async with site.app:
            for workload in WORKLOADS:
                await workload(site.app)
                await site.app.queue("q").delete_queue()
            site.fill()
            before = site.pages(still_connected=len(backends(postgres)))
            for workload in WORKLOADS:
                await workload(site.app)
        await asyncio.sleep(0.01)
        return site.pages() - before

    assert grown(await cost(SMALL), await cost(LARGE)) == {}


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read", "serializable"])
async def test_rival_claims_never_fail_overlap_or_overshoot(
    set_default, make_app, isolation, caplog
):
    set_default("default_transaction_isolation", isolation)
    apps, gate, by_hand = [make_app() for _ in range(3)], Gate(open=True), []
    for each in apps:
        register(each, "async", gate, concurrency=2)

    async def claim():
        while items := await queue.claim_items(3):
            assert len(items) <= 3
            for item in items:
                by_hand.append(item.data)
                assert await queue.delete_item(item)

    async with make_app() as app:
        queue = app.queue("q")
        await queue.create_items(range(400))
        await queue.create_items(range(400, 500), key=lambda n: n % 10)
        await asyncio.gather(claim(), claim(), *(each.cron() for each in apps))
        await apps[0].cron()

    assert sorted(gate.started + by_hand) == list(range(500))
    assert not caplog.messages
