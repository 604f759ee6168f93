"""The how-to's examples run as written."""

from textwrap import indent

from tests.support.docs import code

PAGE = "docs/how-to/flow-control.md"


async def test_the_examples_run(project, fresh_dsn):
    start = code(PAGE, heading="Flow control")
    body = indent(code(PAGE).removeprefix(start), " " * 8)
    source = f"import asyncio\n{start}\nasync def main():\n    async with app:\n{body}"
    env = {"AIOQUEUE_DSN": fresh_dsn}
    process = await project.script(source + "asyncio.run(main())", env=env).finish()
    assert "exporting page 2" in process.stdout
