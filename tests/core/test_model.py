"""The queue API against a small model, in seeded random sequences of calls."""

import itertools
from dataclasses import dataclass

from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    invariant,
    multiple,
    rule,
    run_state_machine_as_test,
)

HOUR = 3600
INSTANT = 1e-6  # over before the next statement begins

queues = st.sampled_from([0, 0, 0, 1])
leases = st.sampled_from([HOUR, HOUR, INSTANT])


@dataclass
class Row:
    queue: int
    data: object
    priority: int
    place: int
    state: str
    holder: object = None
    """The latest claim, which is the only one that counts."""
    released: object = None


class QueueModel(RuleBasedStateMachine):
    claims = Bundle("claims")

    def __init__(self, queues):
        super().__init__()
        self.queues = queues
        self.rows = {}
        self.places = itertools.count()
        self.last_id = 0
        for queue in queues:
            queue.delete_queue()

    def held(self, claim):
        """The item's row, unless it is gone or has been claimed again."""
        row = self.rows.get(claim[1].id)
        return row if row and row.holder is claim[1] else None

    @rule(
        queue=queues,
        values=st.lists(st.integers() | st.text(max_size=3) | st.none(), min_size=1, max_size=4),
        priority=st.sampled_from([0, 0, -4, 1, 4]),
        delay=st.sampled_from([None, None, 0, HOUR]),
    )
    def create(self, queue, values, priority, delay):
        ids = self.queues[queue].create_items(values, priority=priority, delay=delay)
        for id, data in zip(ids, values, strict=True):
            assert id > self.last_id
            self.last_id = id
            state = "delayed" if delay else "ready"
            self.rows[id] = Row(queue, data, priority, next(self.places), state)

    @rule(target=claims, queue=queues, n=st.integers(1, 4), lease=leases)
    def claim(self, queue, n, lease):
        items = self.queues[queue].claim_items(n, lease)
        ready = [(-r.priority, r.place, id) for id, r in self.rows.items() if r.state == "ready"]
        expected = [id for *_, id in sorted(ready) if self.rows[id].queue == queue][:n]
        assert [item.id for item in items] == expected
        for item in items:
            row = self.rows[item.id]
            assert (item.data, item.attempt) == (row.data, 1)
            row.holder, row.state = item, "running" if lease == HOUR else "ready"
        return multiple(*[(queue, item) for item in items])

    @rule(claim=claims)
    def delete(self, claim):
        queue, item = claim
        assert self.queues[queue].delete_item(item) == bool(self.held(claim))
        if self.held(claim):
            del self.rows[item.id]

    @rule(claim=claims, delay=st.sampled_from([None, None, 0, HOUR]))
    def hand_back(self, claim, delay):
        queue, item, row = self.queues[claim[0]], claim[1], self.held(claim)
        worked = queue.release_item(item) if delay is None else queue.delay_item(item, delay)
        assert worked == bool(row)
        assert not queue.renew_item(item, HOUR)
        if row:
            row.released = item
            if delay is not None:
                row.place, row.state = next(self.places), "delayed" if delay else "ready"
            elif row.state == "running":
                row.state = "ready"

    @rule(claim=claims, lease=leases)
    def renew(self, claim, lease):
        (queue, item), row = claim, self.held(claim)
        renewable = bool(row) and row.released is not item
        assert self.queues[queue].renew_item(item, lease) == renewable
        if renewable:
            row.state = "running" if lease == HOUR else "ready"

    @rule(claim=claims)
    def look(self, claim):
        queue, item = claim
        found, row = self.queues[queue].get_item(item.id), self.rows.get(item.id)
        assert (found and (found.data, found.state)) == (row and (row.data, row.state))

    @rule(claim=claims)
    def delete_its_queue(self, claim):
        self.queues[claim[0]].delete_queue()
        self.rows = {id: row for id, row in self.rows.items() if row.queue != claim[0]}

    @invariant()
    def the_queues_hold_what_the_model_does(self):
        for index, queue in enumerate(self.queues):
            expected = [(id, r.data, r.state) for id, r in self.rows.items() if r.queue == index]
            assert [(i.id, i.data, i.state) for i in queue.items(limit=1000)] == expected
            assert queue.number_of_items() == len(expected)


def test_the_queue_api_behaves_as_its_model(make_app):
    app = make_app()
    queues = [app.queue(name).sync for name in "ab"]
    run_state_machine_as_test(
        seed(1)(lambda: QueueModel(queues)),
        settings=settings(max_examples=20, stateful_step_count=40, deadline=None, database=None),
    )
