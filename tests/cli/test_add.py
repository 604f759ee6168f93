"""`add`."""

import resource
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from aioqueue import RawJSON
from tests.cli.support import GREETER, mistake

LINES = ['{"name": "Zoë\u2028"}', "[1.10, null]", '"text"']
STORED = ['{"name":"Zoë\u2028"}', "[1.10,null]", '"text"']
MIB = 2**20


@pytest.fixture
def add(project, schema):
    async def add(*args, **options):
        return await project.run("add", "q", *args, "--schema", schema, **options)

    return add


async def stored(app):
    return [item.data for item in await app.queue("q", RawJSON).items()]


async def test_one_value_needs_no_app_or_schema_and_prints_its_id(add, make_app):
    id = int((await add('{"price": 1.10, "big": 123456789012345678901234567890}')).stdout)
    async with make_app(migrate=False) as app:
        item = await app.queue("q", RawJSON).get_item(id)
    assert item.data == '{"price":1.10,"big":123456789012345678901234567890}'


async def test_options(add, app):
    async def added(*args):
        [id] = (await add(*args, "--json")).json()["ids"]
        return await app.queue("q").get_item(id)

    first = await added(1, "--delay", 3600, "--priority", -2, "--key", "k")
    assert (first.state, first.priority, first.key) == ("delayed", -2, "k")
    assert abs(first.run_at - first.created_at - timedelta(hours=1)) < timedelta(minutes=1)
    second = await added(2, "--run-at", "2100-01-01T02:00+02:00", "--unique-key", "u")
    assert second.run_at == datetime(2100, 1, 1, tzinfo=UTC)
    assert (await added(3, "--unique-key", "u")).data == 2
    twin = await added(4, "--unique-key", "u", "--on-duplicate", "replace")
    assert (twin.id, twin.data) == (second.id, 4)
    last = await added(5, "--after", first.id, "--after", second.id)
    assert (last.state, last.waiting_for) == ("blocked", 2)


async def test_a_queue_that_the_app_lacks_gets_a_warning(project, add, app):
    project.write_app(GREETER)
    assert "no worker for queue 'q'" in (await add(1)).stderr
    assert await stored(app) == ["1"]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES) + "\n",
        "\n".join(LINES),
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "\r".join(LINES),
        "\ufeff\n" + " \t\n\n  \r\n".join(LINES) + "\n\n",
    ],
    ids=["clean", "no final newline", "BOM and CRLF", "CR", "blank lines"],
)
async def test_files_as_they_are_saved(project, add, app, text):
    (project.path / "items.jsonl").write_bytes(text.encode())
    assert (await add("--file", "items.jsonl")).stdout == "added 3 items to q\n"
    assert await stored(app) == STORED


async def test_standard_input(add, app):
    assert (await add("--file", "-", "--json")).json()["ids"] == []
    ids = (await add("--file", "-", "--json", input="1\n2\n")).json()["ids"]
    assert [(item.id, item.data) for item in await app.queue("q").items()] == [
        (ids[0], 1),
        (ids[1], 2),
    ]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"a": ', "not valid JSON"),
        (b"NaN", "not valid JSON"),
        (b"1 2", "not valid JSON"),
        (b'"caf\xe9"', "not UTF-8"),
        (b"[" * 100_000 + b"]" * 100_000, "nests deeper"),
        (b'"' + b"x" * 16 * MIB + b'"', "16 MiB"),
    ],
    ids=["cut short", "NaN", "two values", "Latin-1", "deep", "long"],
)
async def test_a_bad_line_is_named_and_nothing_is_added(add, app, bad, cause):
    text = b"1\r\n\r\n" * 5000 + bad + b"\n\n2\n"
    line = mistake(await add("--file", "-", input=text, code=2))
    assert "line 10001" in line
    assert cause in line
    assert await stored(app) == []


async def test_utf_16_is_named_as_the_cause(add):
    assert "UTF-8" in mistake(await add("--file", "-", input="1\n".encode("utf-16"), code=2))


async def test_the_longest_line(add, app):
    await add("--file", "-", input=b'"' + b"x" * (16 * MIB - 2) + b'"\r\n')
    assert [len(text) for text in await stored(app)] == [16 * MIB]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize(
    "piece",
    ["'x'", "'['", r"'\n'", r"'10\n'", r"'[%r]\n' % 10**90", r"""'"😀%s"\n' % ('x' * 10**5)"""],
    ids=["one line", "nesting", "blank lines", "tiny items", "small items", "wide text"],
)
async def test_an_endless_stream_is_refused_under_a_memory_cap(add, app, piece):
    source = f"b = ({piece}).encode()\nb *= 1 + 2**16 // len(b)\nwhile True: out.write(b)"
    source = "out = open(1, 'wb')\n" + source
    with subprocess.Popen(
        [sys.executable, "-c", source], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as endless:
        try:
            refused = await add(
                *("--file", "-"),
                stdin=endless.stdout,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (400 * MIB,) * 2),
                code=2,
            )
        finally:
            endless.kill()
    assert "MiB" in mistake(refused)
    assert await stored(app) == []


async def test_a_value_must_fit_the_workers_type(project, add, app):
    project.write_app("""
        @app.worker("q")
        async def total(data: dict[str, float]): ...
    """)
    assert "does not fit its type" in mistake(await add('{"a": "b"}', code=2))
    refused = await add("--file", "-", input=b'{"a": 1}\n\n[]\n', code=2)
    assert "line 3 does not fit" in mistake(refused)
    await add('{"a": 1.10}')
    assert await stored(app) == ['{"a":1.10}']
