"""`@aioqueue.worker` and `app.include`."""

import importlib
import sys

import pytest

import aioqueue
from aioqueue import ConfigurationError
from tests.support.workers import outcome

WORKER = "import aioqueue\n@aioqueue.worker({!r}, cron_time=7)\nasync def work(data: int): ...\n"


@pytest.fixture
def shop(project, monkeypatch):
    """A package with workers at every depth."""
    project.write("shop/__init__.py", WORKER.format("top") + "from shop.mail import work as mail")
    project.write("shop/__main__.py", "raise SystemExit('a program must not be imported')")
    project.write("shop/mail.py", WORKER.format("mail"))
    project.write("shop/orders/__init__.py", "")
    project.write("shop/orders/tasks.py", WORKER.format("orders"))
    monkeypatch.syspath_prepend(project.path)
    yield importlib.import_module("shop")
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("source", "queues"),
    [
        (lambda shop: shop.work, {"top"}),
        (lambda shop: sys.modules["shop.mail"], {"mail"}),
        (lambda shop: shop, {"top", "mail", "orders"}),
        (lambda shop: "shop.orders", {"orders"}),
    ],
    ids=["worker", "module", "package", "name"],
)
def test_include_finds_workers_and_can_be_repeated(make_app, shop, source, queues):
    for app in make_app(), make_app():
        assert not app.workers
        app.include(source(shop))
        app.include(source(shop))
        assert {name: d.cron_time for name, d in app.workers.items()} == dict.fromkeys(queues, 7)


def test_a_folder_without_an_init_file_is_searched_too(make_app, shop, project):
    project.write("shop/billing/tasks.py", WORKER.format("billing"))
    (app := make_app()).include(shop)
    assert "billing" in app.workers


def test_an_import_error_is_not_hidden(make_app, shop, project):
    project.write("shop/orders/broken.py", "import a_missing_module")
    with pytest.raises(ModuleNotFoundError, match="a_missing_module"):
        make_app().include(shop)


def test_what_is_no_worker_is_refused(make_app):
    with pytest.raises(ConfigurationError, match=r"@aioqueue\.worker"):
        make_app().include(outcome)


async def test_a_producer_needs_no_include_and_one_class_serves_many_queues(app, shop):
    await app.queue(shop.work).create_item(1)
    assert not await app.cron()

    @aioqueue.worker("a")
    @aioqueue.worker("b")
    class Both:
        def process_item(self, data): ...

    app.include(shop.work)
    app.include(Both)
    await app.queue("b").create_items([1, 2])
    assert {name: r.done for name, r in (await app.cron()).items()} == {"top": 1, "a": 0, "b": 2}
