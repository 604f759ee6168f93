"""The Python in the how-to pages runs, and does what the pages say."""

import re

import pytest

from tests.support.project import CHECKOUT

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
    text = (CHECKOUT / "docs" / "how-to" / f"{page}.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    source = "\n".join([*blocks, RUN_MAIN, MORE.get(page, "")])
    process = await project.script(source, env={"AIOQUEUE_DSN": fresh_dsn}).finish()
    assert process.stdout.startswith(printed)
