"""Standard `logging`, under the name `aioqueue`."""

import logging

from aioqueue import SuspendQueue
from tests.support.workers import Point, collect


async def test_a_good_run_is_quiet_and_configures_nothing(app, caplog, capsys):
    caplog.set_level(logging.INFO)
    collect(app)
    await app.queue("q").create_items(range(20))
    await app.cron()
    assert caplog.records == []
    assert capsys.readouterr() == ("", "")
    logger = logging.getLogger("aioqueue")
    assert (logger.handlers, logger.level, logger.propagate) == ([], logging.NOTSET, True)


async def test_each_failure_is_logged_with_its_traceback_but_not_its_payload(app, caplog):
    caplog.set_level(logging.DEBUG)

    @app.worker("mail", max_attempts=2, retry_delay=0)
    def send_mail(data):
        raise OSError("mailbox full")

    id = await app.queue("mail").create_item("confidential")
    await app.cron()
    await app.cron()
    records = [record for record in caplog.records if record.exc_info]
    assert [(r.name, r.levelname) for r in records] == [
        ("aioqueue", "WARNING"),
        ("aioqueue", "ERROR"),
    ]
    for attempt, record in enumerate(records, 1):
        assert f"item {id} of 'mail' failed on attempt {attempt}" in record.getMessage()
    assert caplog.text.count("in send_mail") == caplog.text.count("OSError: mailbox full") == 2
    assert "confidential" not in caplog.text


async def test_a_payload_that_does_not_fit_is_not_logged(app, caplog):
    @app.worker("q")
    async def work(data: Point): ...

    await app.queue("q").create_item({"x": "confidential"})
    await app.cron()
    assert "PayloadError" in caplog.text
    assert "confidential" not in caplog.text


async def test_a_suspension_is_logged_once_with_its_reason(app, caplog):
    @app.worker("q")
    async def work(data):
        raise SuspendQueue("the locator is down")

    await app.queue("q").create_items(range(20))
    await app.cron()
    [record] = caplog.records
    assert record.levelname == "WARNING"
    assert "the locator is down" in record.getMessage()
