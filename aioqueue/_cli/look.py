"""Commands that only look. None of them migrates."""

import json
from dataclasses import fields
from datetime import datetime
from typing import Any

import click

from aioqueue import App, Health, Item, State
from aioqueue._cli import output
from aioqueue._cli.command import command, json_option, warn_if_unknown
from aioqueue._cli.mistakes import UNHEALTHY
from aioqueue._cli.runs import summary
from aioqueue._cli.tables import Cell, print_table
from aioqueue._model.health import COUNTED_STATES
from aioqueue._model.item import STATES


@command("list", migrates=False)
@json_option
async def list_queues(app: App, as_json: bool) -> None:
    """Show every queue with its counts, and the last cron run."""
    async with app:
        state = await app.health()
    if as_json:
        output.say_json({"queues": state.queues, "last_cron": state.last_cron})
    else:
        _print_queues(state)
        if run := state.last_cron:
            ending = "" if run.ended else ", not ended"
            output.say("", f"last cron run: {_text(run.started_at)} on {run.host}{ending}")
            output.say(*(f"  {summary(name, part)}" for name, part in run.queues.items()))
        else:
            output.say("", "last cron run: none")
    if not state.alive:
        raise click.ClickException(f"the list is incomplete: {state.problems[0]}")


@command(migrates=False)
@click.option("--alive", is_flag=True, help="Exit 3 only if a database does not answer.")
@json_option
async def health(app: App, alive: bool, as_json: bool) -> int:
    """Check for problems; exit 3 if there are any."""
    state = await app.health()
    if as_json:
        output.say_json(state)
    elif alive and state.alive:
        output.say("alive")
    else:
        output.say("ok" if state.ok else "not ok", *(f"  {each}" for each in state.problems))
        if state.queues:
            output.say("")
            _print_queues(state)
    return 0 if (state.alive if alive else state.ok) else UNHEALTHY


@command(migrates=False)
@click.argument("queue")
@click.option("--state", type=click.Choice(STATES), help="Only items in this state.")
@click.option("--limit", type=click.IntRange(1, 10**6), default=100, show_default=True, metavar="N")
@click.option("--after", type=int, metavar="ID", help="Begin after this id.")
@json_option
async def items(
    app: App, queue: str, state: State | None, limit: int, after: int | None, as_json: bool
) -> None:
    """Show a queue's items, in order of id."""
    async with app:
        found = await app.queue(queue).items(state, limit + 1, after)
    page = found[:limit]
    if as_json:
        output.say_json([_fields(item) for item in page])
    elif page:
        rows: list[list[Cell]] = [
            [
                str(item.id),
                item.state,
                item.attempt,
                _text(item.created_at),
                _short(_json(item.data), 60),
                str(item.blocked_by or ""),
                _short((item.error or "").partition("\n")[0], 120),
            ]
            for item in page
        ]
        print_table(["id", "state", "attempt", "created", "data", "waits for", "error"], rows)
    else:
        output.say(f"{queue} has no {state + ' ' if state else ''}items")
        warn_if_unknown(app, queue)
    if len(found) > limit:
        output.note(f"There are more: go on with --after {page[-1].id}")


@command(migrates=False)
@click.argument("id", type=int)
@json_option
async def show(app: App, id: int, as_json: bool) -> None:
    """Show one item in full."""
    if (item := await app.get_item(id)) is None:
        raise click.ClickException(
            f"there is no item {id}: a finished item is kept only if its worker has keep_done"
        )
    if as_json:
        output.say_json(_fields(item))
        return
    for name, value in _fields(item).items():
        if name == "data" or (name in ("progress", "result") and value is not None):
            text = _json(value, indent=2)
        elif value:
            text = _json(value) if name == "metadata" else _text(value)
        else:
            continue
        first, *rest = [text] if name.endswith(("key", "queue")) else text.rstrip().split("\n")
        output.say(f"{name:<13}{first}", *(" " * 13 + line for line in rest))


def _print_queues(state: Health) -> None:
    rows: list[list[Cell]] = []
    for name, queue in state.queues.items():
        counts = [getattr(queue, count) for count in COUNTED_STATES]
        notes = {
            "paused": queue.paused,
            "no worker": not queue.has_worker,
            "counts are lower bounds": queue.capped,
        }
        title = "" if queue.title == name else queue.title
        noted = ", ".join(note for note, applies in notes.items() if applies)
        rows.append([name, title, *counts, queue.lag, queue.workers, noted])
    if rows:
        print_table(["queue", "title", *COUNTED_STATES, "lag", "workers", "notes"], rows)
    else:
        output.say("there are no queues yet")


def _fields(item: Item[Any]) -> dict[str, Any]:
    return {each.name: getattr(item, each.name) for each in fields(item) if each.name != "claim"}


def _json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _text(value: object) -> str:
    return f"{value:%Y-%m-%d %H:%M:%S}Z" if isinstance(value, datetime) else str(value)


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
