"""Two report workers on one base class. Each cron run gives one 1 second, and the other 20.

The previews do not fit into their second, so the rest of them wait for the next run.

python -m examples.reports
python -m aioqueue cron --app examples.reports:app
"""

import asyncio
from dataclasses import dataclass

from aioqueue import App, QueueWorker, WorkerDefinition

app = App()


@dataclass
class ReportRequest:
    month: int


class ReportWorker(QueueWorker[ReportRequest]):
    def __init__(self, definition: WorkerDefinition) -> None:
        self.title = definition.title

    async def process_item(self, data: ReportRequest) -> None:
        await asyncio.sleep(0.3)  # stands in for the report's queries
        print(f"{self.title} for month {data.month} is ready")


@app.worker("report_preview", title="Preview", cron_time=1, concurrency=2)
class Preview(ReportWorker):
    """Nice to have, so it must not hold cron up."""


@app.worker("report_statement", title="Statement", cron_time=20, concurrency=2)
class Statement(ReportWorker):
    """Customers wait for these."""


async def main() -> None:
    year = [ReportRequest(month) for month in range(1, 13)]
    async with app:
        for worker in Preview, Statement:
            await app.queue(worker).create_items(year)
    print(f"Enqueued {len(year)} previews and {len(year)} statements.")


if __name__ == "__main__":
    asyncio.run(main())
