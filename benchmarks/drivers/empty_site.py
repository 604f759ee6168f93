"""An app whose queues are empty, for timing the `cron` command."""

from aioqueue import App

app = App()


async def handle(data: int) -> None:
    raise AssertionError("the queues are empty")


for number in range(5):
    app.worker(f"empty_{number}")(handle)
