"""`fleet` runs each test twice: under `cron` alone, and under `working`."""

import pytest

from tests.flow.fleet import Fleet


@pytest.fixture(params=["cron", "working"])
async def fleet(request, app, make_app):
    async with make_app() as second:
        yield Fleet([app, second], request.param)
