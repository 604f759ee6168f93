"""The how-to's examples run as written."""

import re
from textwrap import indent

from tests.support.project import CHECKOUT


async def test_the_examples_run(project, postgres, fresh_dsn):
    postgres.sql("grant create on schema public to public", database=fresh_dsn.rpartition("/")[2])
    page = (CHECKOUT / "docs/how-to/flow-control.md").read_text(encoding="utf-8")
    start, *rest = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    body = indent("\n".join(rest), " " * 8)
    source = f"import asyncio\n{start}\nasync def main():\n    async with app:\n{body}"
    env = {"AIOQUEUE_DSN": fresh_dsn}
    process = await project.script(source + "asyncio.run(main())", env=env).finish()
    assert "exporting page 2" in process.stdout
