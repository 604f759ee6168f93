"""The chaos run in short form, and proof that each of its rules can fail."""

from dataclasses import replace
from math import inf

import pytest

from benchmarks.chaos.checker import Checker
from benchmarks.chaos.faults import WEIGHTS
from benchmarks.chaos.ledger import Call, Fault, Ledger, Offer
from benchmarks.chaos.run import Settings, run

SHORT = Settings(items=10_000, faults=12, seconds=10, workers=3)


async def test_every_promise_holds_under_every_kind_of_fault():
    checker = Checker(await run(SHORT))
    assert checker.breaches() == {}
    figures = checker.figures()
    assert figures["items committed"] == SHORT.items
    assert figures["faults"].keys() == WEIGHTS.keys()


@pytest.mark.parametrize("terms", [0, 4])
async def test_nothing_finishes_twice_with_no_faults_or_sigterm_alone(terms):
    checker = Checker(await run(replace(SHORT, faults=terms, kinds=["term"], seconds=4)))
    assert (checker.breaches(), checker.figures()["items finished twice"]) == ({}, 0)


async def test_the_checker_fails_when_the_fence_is_broken():
    ledger = await run(replace(SHORT, faults=4, kinds=["stop"], break_fencing=True))
    assert "not written exactly once" in Checker(ledger).breaches()


def offer(queue, items, fate="committed", **details):
    return Offer(queue, list(items), fate=fate, **details)


def call(queue, item, started, seconds=0.1, worker="a"):
    return Call(worker, queue, [item], started, started + seconds, started + seconds)


BROKEN = {
    "lost": Ledger([offer("plain", [1, 2], "unknown")], [call("plain", 1, 0)]),
    "never committed, yet run": Ledger([offer("plain", [1], "rolled back")], [call("plain", 1, 0)]),
    "stuck": Ledger(left=["item 1"]),
    "deadlock": Ledger(deadlocks=1),
    "out of key order": Ledger(
        [offer("ordered", [1, 2], keys=["k", "k"])], [call("ordered", 2, 0), call("ordered", 1, 1)]
    ),
    "child before parent": Ledger(
        [offer("plain", [1]), offer("children", [2], parents=[1])],
        [call("plain", 1, 0), call("children", 2, 0.05)],
    ),
    "over a concurrency limit": Ledger(
        [offer("capped", range(6))], [call("capped", item, 0) for item in range(6)]
    ),
    "over the rate limit": Ledger(
        [offer("paced", range(60))], [call("paced", item, item / 60) for item in range(60)]
    ),
    "not written exactly once": Ledger([offer("books", [1])], [call("books", 1, 0)], books=[1, 1]),
}


@pytest.mark.parametrize("rule", BROKEN)
def test_each_rule_can_fail(rule):
    assert list(Checker(BROKEN[rule]).breaches()) == [rule]


@pytest.mark.parametrize(
    ("fault", "again", "excused"),
    [
        (Fault("kill", "a", 10.2, 11), 13, True),
        (Fault("freeze", "a", 10, 15), 13, True),
        (Fault("crash", None, 10, 12), 13, True),
        (Fault("kill", "a", 10.2, 11), 10.5, False),  # the lease cannot have lapsed yet
        (Fault("kill", "a", 12, 13), 15, False),  # the outcome was long due
        (Fault("kill", "c", 10.2, 11), 13, False),
        (Fault("freeze", "a", 1, 6), 13, False),
        (Fault("cut", "a", 10, 10.3), 13, False),
        (Fault("backends", None, 10, 10.1), 13, False),
        (Fault("term", "a", 10, 15), 13, False),
    ],
    ids=str,
)
def test_a_repeat_needs_a_fault_that_explains_it(fault, again, excused):
    calls = [call("plain", 1, 10), call("plain", 1, again, worker="b")]
    breaches = Checker(Ledger([offer("plain", [1])], calls, [fault])).breaches()
    assert list(breaches) == ([] if excused else ["repeated without cause"])


def test_a_call_that_never_ends_needs_a_death():
    calls = [call("plain", 1, 10, inf), call("plain", 1, 13, worker="b")]
    assert list(Checker(Ledger([offer("plain", [1])], calls)).breaches()) == [
        "repeated without cause"
    ]
