"""Turns what went wrong into one line and an exit code."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import click

from aioqueue import AioqueueError, UnknownQueue
from aioqueue._cli.output import note

COULD_NOT = 1
WRONG_CALL = 2
UNHEALTHY = 3
INTERRUPTED = 130


def explain(error: Exception) -> int:
    """Tell the user, and return the exit code."""
    match error:
        case click.exceptions.NoArgsIsHelpError():
            error.show()
            return WRONG_CALL
        case click.NoSuchOption(ctx=click.Context(parent=None)):
            note(
                f"Error: {error.format_message()} Options follow the command: aioqueue list --json"
            )
            return WRONG_CALL
        case click.ClickException():
            note(f"Error: {error.format_message()}")
            return error.exit_code
        case click.Abort():
            return INTERRUPTED
        case BrokenPipeError():
            return COULD_NOT
        case UnknownQueue() | ValueError():
            note(f"Error: {error}")
            return WRONG_CALL
        case AioqueueError():
            note(f"Error: {error}")
        case _:
            show_traceback(error)
    return COULD_NOT


def show_traceback(error: BaseException) -> None:
    for line in "".join(traceback.format_exception(error)).splitlines():
        note(line)


@contextmanager
def needing_extra(extra: str, what: str) -> Iterator[None]:
    """For the imports that need an extra."""
    try:
        yield
    except ImportError:
        raise click.ClickException(
            f"{what} needs the extra {extra!r}: in aioqueue's checkout, pip install '.[{extra}]'"
        ) from None
