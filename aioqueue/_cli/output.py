"""What commands print. Every string passes through `printable` or JSON on its way out."""

import json
import os
import re
import sys
from typing import TextIO

import msgspec

# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_reserved: TextIO | None = None


def reserve_stdout() -> None:
    """Keep standard output for the report: what the user's code prints goes to standard error."""
    global _reserved
    _reserved = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(2, 1)


def stdout() -> TextIO:
    return _reserved or sys.stdout


def on_terminal() -> bool:
    return stdout().isatty() and os.environ.get("TERM") != "dumb"


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(*lines: str) -> None:
    write("".join(printable(line) + "\n" for line in lines))


def note(line: str) -> None:
    """Say something that is not part of the report."""
    sys.stderr.write(printable(line) + "\n")
    sys.stderr.flush()


def say_json(value: object) -> None:
    # This writes only ASCII, which means the same in every locale and nothing to a terminal.
    write(json.dumps(msgspec.to_builtins(value)) + "\n")


def write(text: str) -> None:
    stream = stdout()
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
