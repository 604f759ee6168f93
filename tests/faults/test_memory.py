"""A worker's memory does not grow with its failures or its backlog."""

import pytest

MEASURE = """
    import logging, psutil
    from tests.faults.rig import register

    logging.basicConfig(filename=os.devnull)
    process, sizes = psutil.Process(), []

    def measure():
        sizes.append(process.memory_info().rss)

    def main():
        measure()
        report = asyncio.run(app.run("q"))["q"]
        print(report.done + report.retried, (max(sizes) - sizes[0]) >> 20)
"""


async def handled_and_megabytes(project, source):
    project.write_app(MEASURE + source)
    # glibc would keep freed memory for each thread, which is bounded but blurs the figure.
    script = project.script("import tasks; tasks.main()", env={"MALLOC_ARENA_MAX": 1})
    await script.finish(timeout=100)
    return map(int, script.stdout.split())


@pytest.mark.parametrize(("kind", "count"), [("async", 10_000), ("plain", 1000), ("batch", 1000)])
async def test_failures_let_go_of_what_they_hold(app, project, kind, count):
    await app.queue("q").create_items(range(count))
    source = f"""
    {"def" if kind == "plain" else "async def"} act(data):
        ballast = b"x" * 2**20  # held by the traceback
        measure()
        raise ValueError

    app.worker("q", retry_delay=600, {"batch_size=4" if kind == "batch" else ""})(act)
    """
    handled, growth = await handled_and_megabytes(project, source)

    assert handled == count
    assert growth < 60


async def test_a_backlog_of_large_payloads_is_fetched_a_little_at_a_time(
    app, conn, schema, project, kind
):
    await app.queue("q").create_items(range(2000))  # small ones first, to invite prefetching
    await conn.execute(f"""
        select {schema}.create_item('q', to_json(repeat('x', 5000000))) from generate_series(1, 50)
    """)
    source = f"""
    async def act(data):
        if isinstance(data, str):
            measure()

    register(app, {kind!r}, act, concurrency=2)
    """
    handled, growth = await handled_and_megabytes(project, source)

    assert handled == 2050
    assert growth < 125  # half of the backlog
