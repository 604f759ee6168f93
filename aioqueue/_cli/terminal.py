"""What only a terminal gets. Importing this loads rich."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from time import monotonic

from rich import box
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from aioqueue import QueueReport, Report
from aioqueue._cli import output, process

_COLOURS = {
    "green": ["done", "empty"],
    "yellow": ["retried", "deadline", "suspended", "paused", "stopped", "blocked", "delayed"],
    "red": ["failed", "error"],
    "cyan": ["running"],
}
_STYLES = {word: colour for colour, words in _COLOURS.items() for word in words}


def print_columns(columns: Sequence[tuple[str, Sequence[str], bool]]) -> None:
    """Draw columns, each a header, its cells, and whether they are numbers."""
    console = _console()
    widths = {header: max(map(len, [header, *texts])) for header, texts, _ in columns}
    if sum(width + 2 for width in widths.values()) > console.width:
        columns = [column for column in columns if column[0] != "title"]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header, _, numeric in columns:
        table.add_column(
            header,
            justify="right" if numeric else "left",
            no_wrap=numeric or (header not in ("data", "error", "notes") and widths[header] <= 30),
            overflow="fold",
        )
    styled = ([_cell(header, text) for text in texts] for header, texts, _ in columns)
    for row in zip(*styled, strict=True):
        table.add_row(*row)
    console.print(table)


@contextmanager
def progress() -> Iterator[Callable[[Report], None]]:
    """Yield a function that starts showing a report, live, until the block ends."""
    with ExitStack() as stack:

        def watch(report: Report) -> None:
            began, spinner, stderr = monotonic(), Spinner("dots", style="cyan"), sys.stderr
            live = Live(
                console=_console(soft_wrap=True),
                get_renderable=lambda: _lines(report, monotonic() - began, spinner),
                refresh_per_second=8,
                transient=True,
                redirect_stderr=stderr.isatty(),
            )
            stack.enter_context(live)
            # `stop` needs a lock that the interrupted code may hold, so the cursor comes first.
            show_cursor = partial(os.write, live.console.file.fileno(), b"\x1b[?25h")
            process.before_abrupt_exit += [show_cursor, live.stop]
            # Log lines then scroll by above the display instead of through it.
            for handler in logging.root.handlers + logging.getLogger("aioqueue").handlers:
                if isinstance(handler, logging.StreamHandler) and handler.stream is stderr:
                    handler.stream = sys.stderr
                    stack.callback(setattr, handler, "stream", stderr)

        yield watch


def _console(*, soft_wrap: bool = False) -> Console:
    return Console(
        file=output.stdout(), markup=False, emoji=False, highlight=False, soft_wrap=soft_wrap
    )


def _cell(header: str, text: str) -> Text:
    word = text if header in ("state", "ended") else header
    return Text(text, "dim" if text == "0" else _STYLES.get(word, ""))


def _lines(report: Report, elapsed: float, spinner: Spinner) -> Table:
    grid = Table.grid(padding=(0, 1))
    for width in (1, 28, 12, None, None):
        grid.add_column(no_wrap=True, max_width=width)
    for name, part in report.items():
        seconds = part.seconds if part.ended else elapsed
        grid.add_row(
            Text("•", _STYLES.get(part.ended, "")) if part.ended else spinner,
            Text(output.printable(part.title or name), "bold"),
            ProgressBar(part.budget, seconds, width=12) if part.budget else "",
            f"{seconds:.0f}/{part.budget:g} s" if part.budget else f"{seconds:.0f} s",
            _counts(part, seconds),
        )
    return grid


def _counts(part: QueueReport, seconds: float) -> Text:
    counts = [Text(f"{part.done:,} done", "green")]
    if part.done and seconds >= 1:
        rate = part.done / seconds
        counts[0].append(f" ({rate:,.{0 if rate >= 10 else 1}f}/s)", "dim")
    for word in ("running", "retried", "failed"):
        if count := getattr(part, word):
            counts.append(Text(f"{count:,} {word}", _STYLES[word]))
    if part.ended:
        counts.append(Text(part.ended, _STYLES.get(part.ended, "")))
    return Text(", ").join(counts)
