"""What is special to `queue.sync`; test_queue.py runs its methods."""

import inspect

import pytest

from aioqueue import ConfigurationError, Queue
from tests.support.items import claim_all
from tests.support.workers import outcome


def test_it_has_every_method_and_needs_no_loop_or_open_app(make_app):
    queue = make_app().queue("q").sync
    methods = dict(inspect.getmembers(Queue, inspect.iscoroutinefunction))
    assert {name for name in methods if name[0] != "_"} <= set(dir(queue))
    id = queue.create_item(1)
    assert queue.claim_item().id == id


def test_it_reports_a_missing_database(make_app):
    with pytest.raises(ConfigurationError, match="AIOQUEUE_DSN"):
        make_app(None).queue("q").sync.create_item(1)


async def test_a_plain_handler_enqueues_with_it(app):
    @app.worker("q")
    def count_down(n: int):
        if n:
            app.queue("q").sync.create_item(n - 1)

    await app.queue("q").create_item(3)
    assert outcome((await app.cron())["q"]) == ("empty", {"done": 4})


async def test_it_is_safe_across_fork_and_lets_processes_exit_quietly(app, project):
    project.write_app()
    process = await project.script("""
        import gc, os, sys, warnings
        from tasks import app

        warnings.filterwarnings("ignore", ".*use of fork")
        queue = app.queue("q").sync
        queue.create_item("before")
        children = []
        for child in range(3):
            if pid := os.fork():
                children.append(pid)
                continue
            for n in range(10 * child):  # the first child only exits
                queue.create_item(f"{child}.{n}")
            gc.collect()
            sys.exit()
        for n in range(10):
            queue.create_item(f"parent.{n}")
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
        queue.create_item("after")
    """).finish()
    assert process.stderr == ""
    stored = await claim_all(app.queue("q"))
    assert len(stored) == len(set(stored)) == 42
