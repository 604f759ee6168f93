"""Fills a new site with slow-to-build pages, side by side, and publishes it once all are done.

python -m examples.default_content
python -m aioqueue cron --app examples.default_content:app
"""

import asyncio
from dataclasses import dataclass

from aioqueue import App

app = App()

TITLES = ["Home", "About us", "News", "Events", "Contact", "Privacy"]


@dataclass
class Page:
    site: str
    title: str


@app.worker("default_content", title="Default content", cron_time=60, concurrency=3)
async def build_page(data: Page) -> None:
    await asyncio.sleep(0.5)  # stands in for rendering text and fetching images
    print(f"{data.site}: built {data.title}")


@app.worker("publish_site", title="Publish sites", cron_time=60)
async def publish(site: str) -> None:
    print(f"{site}: published")


async def main() -> None:
    site = "example.org"
    async with app:
        pages = await app.queue(build_page).create_items(Page(site, title) for title in TITLES)
        await app.queue(publish).create_item(site, after=pages)
    print(f"Enqueued {len(pages)} pages for {site}.")


if __name__ == "__main__":
    asyncio.run(main())
