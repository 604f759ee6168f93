"""`add`."""

import io
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO

import click

from aioqueue import App, PayloadError, RawJSON
from aioqueue._cli import output
from aioqueue._cli.command import command, json_option, warn_if_unknown
from aioqueue._model.new_items import MOST_BYTES, MOST_ITEMS
from aioqueue._model.payload import MAX_BYTES, Codec, check_json

_QUOTING = """; quote it for the shell, as in '{"id": 1}' or '"text"'"""


def _moment(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment
    except ValueError:
        pass
    raise click.BadParameter("write a time with its offset, as in 2030-01-31T09:00:00Z")


@command()
@click.argument("queue")
@click.argument("value", metavar="[JSON]", required=False)
@click.option("--file", type=click.File("rb"), help="Add each line; - is standard input.")
@click.option("--delay", type=float, metavar="S", help="Start no sooner than in S seconds.")
@click.option("--run-at", callback=_moment, metavar="TIME", help="Start no sooner than this.")
@click.option("--priority", type=int, default=0, metavar="N", help="-4 to 4, higher first.")
@click.option("--key", help="Items that share a key run one at a time, in order.")
@click.option("--unique-key", help="Add nothing while an item with this key is waiting.")
@click.option(
    "--on-duplicate",
    type=click.Choice(["keep", "replace", "debounce"]),
    default="keep",
    help="What happens to that waiting item.",
)
@click.option("--after", type=int, multiple=True, metavar="ID", help="Wait for it; repeatable.")
@json_option
async def add(
    app: App, queue: str, value: str | None, file: BinaryIO | None, as_json: bool, **options: Any
) -> None:
    """Add one JSON value, or a JSON Lines file: all of it or nothing."""
    if (value is None) == (file is None):
        raise click.UsageError("give either one JSON value or --file")
    target = app.queue(queue, RawJSON)
    with SpooledTemporaryFile(2**24) as copy:
        lines = _Lines(_within_limits(file, copy)) if file else None
        texts: Iterable[RawJSON] = lines or [RawJSON(value or "")]
        if worker := app._registry.get(queue):
            texts = _fitting(texts, worker.codec)
        try:
            async with app:
                ids = await target.create_items(texts, **options)
        except PayloadError as error:
            raise click.UsageError(_explain(str(error), lines)) from None
    warn_if_unknown(app, queue)
    if as_json:
        output.say_json({"queue": queue, "ids": ids})
    elif lines:
        output.say(f"added {output.plural(len(set(ids)), 'item')} to {queue}")
    else:
        output.say(str(ids[0]))


def _fitting(texts: Iterable[RawJSON], codec: Codec[Any]) -> Iterator[RawJSON]:
    """Refuse now what the worker would fail on, attempt after attempt."""
    for number, text in enumerate(texts):
        try:
            codec.decode(check_json(text))
        except PayloadError as error:
            raise PayloadError(f"item {number}: {error}") from None
        yield text


def _within_limits(file: BinaryIO, copy: IO[bytes]) -> IO[bytes]:
    """Measure before parsing, so that an endless stream costs little time and no memory."""
    feeds = returns = 0
    try:
        while block := file.read(2**20):
            feeds, returns = feeds + block.count(b"\n"), returns + block.count(b"\r")
            if copy.tell() + len(block) > MOST_BYTES or max(feeds, returns) > MOST_ITEMS:
                raise click.UsageError(
                    f"a file may have at most {MOST_ITEMS:,} lines and {MOST_BYTES >> 20} MiB: "
                    "split it. Nothing was added."
                )
            copy.write(block)
        copy.seek(0)
    except OSError as error:
        raise click.ClickException(f"cannot copy the file into TMPDIR: {error}") from None
    return copy


class _Lines:
    """The lines of a file that are not blank."""

    def __init__(self, file: IO[bytes]) -> None:
        # A byte that is not UTF-8 is then refused along with its line, which can be named.
        self._text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape")
        self._blanks = array("I")
        """For each blank line, how many items came before it."""

    def __iter__(self) -> Iterator[RawJSON]:
        read, blanks = self._text.readline, self._blanks
        items = 0
        while line := read(MAX_BYTES + 1):
            if len(line) > MAX_BYTES and line[-1] != "\n":
                raise PayloadError(f"item {items}: is longer than {MAX_BYTES >> 20} MiB")
            if line.isspace():
                blanks.append(items)
            else:
                items += 1
                yield line.rstrip("\n")  # type: ignore[misc]

    def number(self, item: int) -> int:
        return item + 1 + bisect_right(self._blanks, item)


def _explain(problem: str, lines: _Lines | None) -> str:
    if match := re.match(r"item (\d+): (?:The payload (?:at \$ )?)?(.*?)\.?$", problem):
        subject = f"line {lines.number(int(match[1]))}" if lines else "the value"
        problem = f"{subject} {match[2]}"
        if "Unicode" in problem:
            problem = f"{subject} is not UTF-8: convert it"
        elif "not valid JSON" in problem:
            problem += "; write one JSON value on each line" if lines else _QUOTING
    return f"{problem}. Nothing was added."
