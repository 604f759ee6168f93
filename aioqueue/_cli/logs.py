"""Logging for apps that have not set it up themselves."""

import logging

import click

from aioqueue._cli.output import printable

level_option = click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="How much to log to standard error.  [default: info]",
)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that no text can pass for a record of its own.
        return "\n  ".join(map(printable, super().format(record).split("\n")))


def configure(level: str | None, default: str) -> None:
    """Call this after the app's import, which is where it would set up its own."""
    logger = logging.getLogger("aioqueue")
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        logging.basicConfig(level=(level or default).upper(), handlers=[handler])
    elif level:
        logger.setLevel(level.upper())
