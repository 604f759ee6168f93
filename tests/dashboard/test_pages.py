"""What the pages show, and what their buttons do."""

import asyncio
import re
from html import unescape

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from aioqueue.dashboard import create_dashboard
from tests.dashboard.conftest import client_for
from tests.support import eventually

MARKUP = "<img src=x onerror=alert(1)>\"'"


def text(response):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def links(response):
    return {response.url.join(unescape(u)) for u in re.findall(r'href="([^"#]*)', response.text)}


async def press(client, page, label, **form):
    pattern = rf'action="([^"]*)"[^>]*>(?:\s*<select.*?</select>)?(?:\s*<button[^>]*>)?{label}<'
    address = re.search(pattern, page.text, re.DOTALL)[1]
    return await client.post(page.url.join(unescape(address)), data=form)


async def crawl(client, start):
    pages, pending = {}, {client.base_url.join(start)}
    while pending:
        url = pending.pop()
        pages[url] = response = await client.get(url)
        assert response.status_code == 200, url
        if "html" in response.headers["content-type"]:
            pending |= {link for link in links(response) if "window" not in link.params}
            pending -= pages.keys()
    return pages


async def test_an_empty_site(client):
    assert "All is well" in text(await client.get("/"))
    assert len(await crawl(client, "/")) >= 6


async def test_problems_come_first(app, client, fail):
    await app.queue("a_quiet").create_queue()
    await fail("z_broken", "boom")
    page = text(await client.get("/"))
    assert page.index("Queue 'z_broken' has 1 failed item") < page.index("a_quiet")
    assert page.rindex("z_broken") < page.index("a_quiet")


async def test_users_text_stays_text_on_every_page_under_a_prefix(app, fail):
    await fail(MARKUP, MARKUP)
    await app.queue(MARKUP).create_items([MARKUP] * 2, key=MARKUP, delay=60)
    app.schedule(MARKUP, "0 0 1 1 *", MARKUP, name=MARKUP)
    host = Starlette(routes=[Mount("/admin/queues", create_dashboard(app, auth="none"))])
    async with client_for(host) as client, app.working():
        await eventually(app.processes)
        pages = await crawl(client, "/admin/queues/")
        assert (await client.get("/admin/queues")).url.path == "/admin/queues/"
    assert all(url.host == "ops.test" and url.path.startswith("/admin/queues/") for url in pages)
    html = [page for page in pages.values() if "html" in page.headers["content-type"]]
    assert len(html) > 12
    for page in html:
        assert "<img src=x" not in page.text
        assert MARKUP in text(page)


@pytest.mark.parametrize(
    "name", ["a/b", "..", ".", "//x", "é 队列 🙂", "a?b#c&d=%2F+", "a\nb", " "]
)
async def test_any_queue_name_works(app, client, name):
    await app.queue(name).create_item("the payload")
    [url] = {u for u in links(await client.get("/")) if dict(u.params) == {"name": name}}
    page = await client.get(url)
    assert "the payload" in page.text
    page = await press(client, page, "Pause")
    assert "the payload" in page.text and (await app.health()).queues[name].paused
    await press(client, page, "Resume")
    assert not (await app.health()).queues[name].paused


async def test_a_timed_pause(app, client):
    page = await press(client, await client.get("/queue?name=q"), "Pause", seconds=300)
    assert "resumes in 5 min" in text(page)


async def test_an_item_shows_what_blocks_it(app, client, fail):
    [parent] = await fail("q", "boom")
    child = await app.queue("other").create_item({"a": [1]}, after=[parent])
    page = text(await client.get(f"/item?id={child}"))
    assert f"Waits for #{parent}" in page and "which failed" in page and '"a": [ 1 ]' in page


async def test_paging(app, client):
    ids = await app.queue("q").create_items(range(120))
    seen, url = [], client.base_url.join("/queue?name=q&state=ready")
    while url:
        page = await client.get(url)
        seen += map(int, re.findall(r'id="item-(\d+)"', page.text))
        url = next(
            (link for link in links(page) if link.params.get("after") == str(seen[-1])), None
        )
    assert seen == ids


async def test_large_payloads_are_cut_but_can_be_downloaded(app, client):
    data = "x" * 5_000_000
    id = await app.queue("q").create_item(data)
    assert "Large payload" in (await client.get("/queue?name=q")).text
    page = await client.get(f"/item?id={id}")
    assert "cut short" in page.text and len(page.content) < 50_000
    assert (await client.get(f"/payload?id={id}")).json() == data


@pytest.mark.parametrize(
    ("button", "state"), [("Release", "ready"), ("Cancel", "cancelled"), ("Delete", None)]
)
async def test_buttons_change_only_ticked_items(app, client, button, state):
    queue = app.queue("q")
    ticked, other = await queue.create_items([1, 2], delay=60)
    page = await client.get("/queue?name=q&state=delayed")
    assert "0 items" in text(await press(client, page, button))
    assert "1 item." in text(await press(client, page, button, id=ticked))
    item = await queue.get_item(ticked)
    assert (item and item.state, (await queue.get_item(other)).state) == (state, "delayed")


async def test_delete_spares_an_item_that_was_retried_meanwhile(app, client, fail):
    [id] = await fail("q", "boom")
    page = await client.get("/queue?name=q&state=failed")
    await app.queue("q").retry_failed()
    await client.post("/act?do=delete&queue=q&state=failed", data={"id": id})
    await press(client, page, "Delete all failed")
    assert await app.queue("q").number_of_items() == 1


async def test_failures_are_retried_by_group_or_all(app, client, fail):
    ids = await fail("q", "common", "rare", "common")
    page = await press(client, await client.get("/failures"), "Retry")
    assert "Sent 2 items back" in text(page) and "rare" in page.text and "common" not in page.text
    assert [item.id for item in await app.queue("q").items("ready")] == [ids[0], ids[2]]
    await press(client, await client.get("/queue?name=q&state=failed"), "Retry all failed")
    assert await app.failures() == []


async def test_cron_runs_and_schedules(app, client, fail):
    app.schedule("q", "30 2 1 1 *", "x", timezone="Asia/Tokyo", name="new year")
    await fail("q", "boom")
    assert re.search(r"q \d+% of 15 s 0 0 1 empty", text(await client.get("/workers")))
    page = text(await client.get("/schedules"))
    assert "new year" in page and "31 Dec 17:30 UTC" in page


async def test_charts(app, client, conn, schema):
    await app.queue("q").create_queue()
    await conn.execute(
        f"insert into {schema}.throughput values (now() - interval '30 min', 1200, 3, 1, 'q')"
    )
    assert "Nothing was processed" in (await client.get("/")).text
    for address in ("/?window=1h", "/queue?name=q&window=6h"):
        page = await client.get(address)
        assert "1,200 done 3 retried 1 failed" in text(page)
        assert '<path class="failed" d="M' in page.text


async def test_live_updates_share_a_page_until_something_is_changed(app, client, monkeypatch):
    monkeypatch.setattr("aioqueue.dashboard._cache._SHORTEST", 15)
    live = {"x-live": "1"}
    await client.get("/")
    await app.queue("newcomer").create_queue()
    assert "newcomer" not in (await client.get("/", headers=live)).text
    await client.post("/act?do=pause&queue=other&back=./failures")
    assert "newcomer" in (await client.get("/", headers=live)).text


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("/queue", 400),
        ("/queue?name=%00", 400),
        ("/queue?name=q&state=odd", 400),
        ("/queue?name=q&after=-1", 400),
        ("/item?id=x", 400),
        ("/item?id=9999999999999999999", 400),
        ("/item?id=7", 404),
        ("/nowhere", 404),
    ],
)
async def test_wrong_addresses(client, address, status):
    assert (await client.get(address)).status_code == status


async def test_an_app_that_is_not_open_is_read_without_migrating(make_app, conn, schema):
    async with client_for(create_dashboard(make_app(), auth="none")) as client:
        await crawl(client, "/")
    assert await conn.fetchval("select to_regclass($1)", f"{schema}.items") is None


async def test_a_database_that_is_down(make_app, relay):
    async with client_for(create_dashboard(make_app(relay.dsn), auth="none")) as client:
        relay.cut()
        for address in ("/", "/queue?name=q", "/item?id=1", "/workers", "/failures", "/schedules"):
            page = await client.get(address)
            assert page.status_code == 503 and "The database is not answering" in page.text
        assert "may not have been made" in (await client.post("/act?do=pause&queue=q")).text
        relay.restore()
        assert (await client.get("/")).status_code == 200


async def test_one_of_two_databases_down(make_app, own_server):
    app = make_app(databases={"far": own_server.dsn})
    async with app, client_for(create_dashboard(app, auth="none")) as client:
        await app.queue("near").create_item("still here")
        await asyncio.to_thread(own_server.stop)
        assert "Cannot reach Postgres" in (await client.get("/")).text
        page = await client.get("/queue?name=near")
        assert "still here" in page.text and "A database is not answering" in page.text
        assert (await client.get("/queue?name=far")).status_code == 503
