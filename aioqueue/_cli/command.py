"""What all commands share: their options, their app and their event loop."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

import click

from aioqueue import App
from aioqueue._cli import logs, output, process
from aioqueue._cli.finding import find_app

Body = Callable[..., Awaitable[int | None]]

json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")

_SHARED = [
    click.Option(
        ["--app", "reference"],
        metavar="MODULE:ATTR",
        envvar="AIOQUEUE_APP",
        help="The app.  [default: AIOQUEUE_APP, or [tool.aioqueue] app in pyproject.toml]",
    ),
    click.Option(["--dsn"], metavar="DSN", help="A database to use instead of the app's."),
    click.Option(["--schema"], metavar="NAME", help="A schema to use instead of the app's."),
]


def command(
    name: str | None = None, *, runs_workers: bool = False, migrates: bool = True
) -> Callable[[Body], click.Command]:
    """Make a command of `async def body(app, **options)`, which may return an exit code."""

    def decorate(body: Body) -> click.Command:
        @wraps(body)
        def callback(
            reference: str | None,
            dsn: str | None,
            schema: str | None,
            log_level: str | None = None,
            **options: Any,
        ) -> int:
            if options.get("as_json") or not runs_workers:
                output.reserve_stdout()
            if dsn == "":  # most likely an unset variable, so the app's own is not what was meant
                raise click.UsageError("--dsn is empty: give a Postgres URL, or leave it out")
            app = find_app(reference, required=runs_workers)
            quiet = options.get("quiet") or not runs_workers
            logs.configure(log_level, "warning" if quiet else "info")
            settings = {"dsn": dsn, "schema": schema, "migrate": None if migrates else False}
            given: dict[str, Any] = {k: v for k, v in settings.items() if v is not None}
            with app.overridden(**given):
                return process.run(body(app, **options))

        made = click.command(name)(logs.level_option(callback) if runs_workers else callback)
        made.params += _SHARED
        return made

    return decorate


def warn_if_unknown(app: App, queue: str) -> None:
    """Any name is a queue, so a typing slip is not an error."""
    if app.workers and queue not in app.workers:
        output.note(f"Warning: this app has no worker for queue {queue!r}")
