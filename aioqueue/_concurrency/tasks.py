"""Ending background tasks."""

import asyncio


async def finish(tasks: set[asyncio.Task[None]], patience: float) -> None:
    """Give tasks some time, then cancel them."""
    if tasks:
        _, late = await asyncio.wait(tasks, timeout=patience)
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)
