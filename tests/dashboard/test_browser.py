"""The dashboard in headless Chromium."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
expect.set_options(timeout=45_000)


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-quic"]
        )
        page = await browser.new_page(viewport={"width": 1100, "height": 600})
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        yield page
        await browser.close()
        assert faults == []


async def test_updates_keep_scroll_ticks_and_selected_text(app, served, page):
    queue = app.queue("a/b")
    ids = await queue.create_items(f"payload {n}" for n in range(40))
    await page.goto(await served(app))
    await page.get_by_role("link", name="a/b", exact=True).click()
    row = page.locator(f"#item-{ids[30]}")
    await row.get_by_role("checkbox").check()
    await row.locator(".code").select_text()
    before = await row.bounding_box()
    assert await page.evaluate("scrollY") > 0

    await queue.delete_items([ids[0]])
    added = await queue.create_item("new")
    await expect(page.locator(f"#item-{added}")).to_be_attached()
    await expect(page.locator(f"#item-{ids[0]}")).to_have_count(0)
    assert await row.get_by_role("checkbox").is_checked()
    assert (await page.evaluate("getSelection().toString()")).strip() == '"payload 30"'
    assert (await row.bounding_box())["y"] == pytest.approx(before["y"], abs=2)

    page.once("dialog", lambda dialog: dialog.dismiss())
    await page.get_by_role("button", name="Cancel").click()
    page.once("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("button", name="Delete", exact=True).click()
    await expect(page.get_by_role("status")).to_have_text("Deleted 1 item.")
    assert await queue.get_item(ids[30]) is None
    assert await queue.number_of_items() == 39


async def test_an_outage_shows_and_clears_by_itself(make_app, relay, served, page):
    await page.goto(await served(make_app(relay.dsn)))
    relay.cut()
    await expect(page.locator("h1")).to_have_text("The database is not answering")
    relay.restore()
    await expect(page.locator("h1")).to_have_text("All is well")
    await page.context.set_offline(True)
    await expect(page.locator("#live")).to_have_text("Offline")


async def test_pages_fit_a_phone_in_light_and_dark(app, fail, served, page):
    name = "long" * 30
    [id] = await fail(name, "unbroken" * 100)
    app.schedule(name, "@daily", "x")
    url = await served(app)
    await page.set_viewport_size({"width": 360, "height": 700})
    for address in ("", f"queue?name={name}", f"item?id={id}", "failures", "workers", "schedules"):
        await page.goto(url + address)
        too_wide = await page.evaluate(
            "[...document.querySelectorAll('html, .card')]"
            ".filter(e => e.scrollWidth > e.clientWidth).map(e => e.id || e.tagName)"
        )
        assert too_wide == [], address
    background = "getComputedStyle(document.body).backgroundColor"
    light = await page.evaluate(background)
    await page.emulate_media(color_scheme="dark")
    assert await page.evaluate(background) != light
