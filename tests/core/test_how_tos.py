"""The Python in the how-to pages runs, and does what the pages say."""

import pytest

from tests.support.docs import code

RUN_MAIN = "import asyncio; asyncio.run(main())"
MORE = {
    "workers": """
app.queue("daily").sync.create_item(Mail("ada@example.org", "News"))
app.queue(export).sync.create_item("text")
assert asyncio.run(app.cron())["export"].done == 1
"""
}


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("workers", "ada@example.org: Welcome\nlog in\nDaily digest for ada@example.org\nlog out"),
        ("failures", "1 https://example.org/410 FailItem: the endpoint is gone"),
        ("cron", "search_index 100 empty\nbackup 0 empty"),
    ],
)
async def test_a_pages_code_runs(project, fresh_dsn, page, printed):
    source = "\n".join([code(f"docs/how-to/{page}.md"), RUN_MAIN, MORE.get(page, "")])
    process = await project.script(source, env={"AIOQUEUE_DSN": fresh_dsn}).finish()
    assert process.stdout.startswith(printed)
