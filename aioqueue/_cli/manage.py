"""Commands that change items and queues by hand."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import click

from aioqueue import App, Queue, RawJSON, State
from aioqueue._cli import output
from aioqueue._cli.command import command, json_option, warn_if_unknown
from aioqueue._model.health import COUNTED_STATES
from aioqueue._model.item import STATES

Change = Callable[[Queue[Any], Sequence[int] | None, State | None], Awaitable[int]]


def _changes_items(
    past: str, states: Sequence[str], whole: str
) -> Callable[[Change], click.Command]:
    """Make a command that chooses items, asks, and says how many `change` changed."""

    def decorate(change: Change) -> click.Command:
        verb = change.__name__

        @command(verb, migrates=False)
        @click.argument("queue")
        @click.option("--id", "ids", type=int, multiple=True, metavar="N", help="Repeatable.")
        @click.option("--state", type=click.Choice(states), help="Only items in this state.")
        @click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
        @json_option
        async def body(
            app: App, queue: str, ids: Sequence[int], state: State | None, yes: bool, as_json: bool
        ) -> None:
            async with app:
                if not yes:
                    which = f"all {state or whole}".strip() + " items"
                    if ids:
                        which = f"item{'s' * (len(ids) > 1)} {', '.join(map(str, ids))}"
                    _confirm(f"{verb} {which} of queue {queue!r}")
                count = await change(app.queue(queue, RawJSON), ids or None, state)
            if not count:
                warn_if_unknown(app, queue)
            if as_json:
                output.say_json({"queue": queue, past: count})
            else:
                output.say(f"{past} {output.plural(count, 'item')} of {queue}")

        body.help = change.__doc__
        return body

    return decorate


def _confirm(action: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise click.UsageError(f"this would {action}, and there is no terminal to ask: pass --yes")
    if not click.confirm(f"{action[0].upper()}{action[1:]}?", err=True):
        raise click.ClickException("not confirmed, so nothing was changed")


@_changes_items("retried", ["failed"], "failed")
async def retry(queue: Queue[Any], ids: Sequence[int] | None, _: State | None) -> int:
    """Give failed items a fresh set of attempts."""
    return await queue.retry_failed(ids)


@_changes_items("released", ["running", "delayed"], "running and delayed")
async def release(queue: Queue[Any], ids: Sequence[int] | None, state: State | None) -> int:
    """Make running and delayed items claimable now."""
    return await queue.release_items(ids, state)


@_changes_items("deleted", STATES, "")
async def delete(queue: Queue[Any], ids: Sequence[int] | None, state: State | None) -> int:
    """Remove items, and cancel what waits for them."""
    return await queue.delete_items(ids, state, everything=True)


@_changes_items("cancelled", COUNTED_STATES, "unfinished and failed")
async def cancel(queue: Queue[Any], ids: Sequence[int] | None, state: State | None) -> int:
    """Cancel items, running ones too, and what waits for them."""
    if ids and not state:
        return await queue.cancel_items(ids)
    if ids:
        found = [await queue.get_item(id) for id in ids]
        return await queue.cancel_items(each.id for each in found if each and each.state == state)
    # Chosen first, since cancelling one item changes the state of those behind it.
    chosen: list[int] = []
    listed = None if state == "running" else state  # that listing is a bounded search
    last = 0
    while page := await queue.items(listed, limit=1000, after=last):
        chosen += [item.id for item in page if state in (None, item.state)]
        last = page[-1].id
    return await queue.cancel_items(chosen)


@command()
@click.argument("queue")
@click.option("--for", "--duration", "duration", type=float, metavar="S", help="For S seconds.")
@json_option
async def pause(app: App, queue: str, duration: float | None, as_json: bool) -> None:
    """Start no items of a queue, in any process."""
    async with app:
        await app.queue(queue).pause(duration)
    warn_if_unknown(app, queue)
    if as_json:
        output.say_json({"queue": queue, "paused": duration != 0})
    else:
        output.say(f"paused {queue}" + ("" if duration is None else f" for {duration:g} s"))


@command()
@click.argument("queue")
@json_option
async def resume(app: App, queue: str, as_json: bool) -> None:
    """End a pause."""
    async with app:
        await app.queue(queue).resume()
    warn_if_unknown(app, queue)
    if as_json:
        output.say_json({"queue": queue, "paused": False})
    else:
        output.say(f"resumed {queue}")


@command()
@click.option("--sql", is_flag=True, help="Print the script instead; needs no database.")
@json_option
async def migrate(app: App, sql: bool, as_json: bool) -> None:
    """Install or update the schema."""
    if sql and as_json:
        output.say_json({"sql": app.migration_sql()})
    elif sql:
        output.write(app.migration_sql())
    elif as_json:
        output.say_json({"changed": await app.migrate()})
    else:
        output.say("migrated the schema" if await app.migrate() else "the schema is up to date")
