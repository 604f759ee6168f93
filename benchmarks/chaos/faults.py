"""The processes under test, and what is done to them."""

import asyncio
import random
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic

from benchmarks.chaos.ledger import Fault
from benchmarks.chaos.limits import LEASE
from tests.support import eventually
from tests.support.postgres import Server
from tests.support.project import Process, Project
from tests.support.relay import Relay

WEIGHTS = {"kill": 3, "stop": 3, "term": 3, "backends": 3, "cut": 4, "freeze": 4, "crash": 1}
BRIEF, LONG = 0.3, LEASE + 1.5


class Node:
    """A place for one process at a time, with its own network path to Postgres."""

    def __init__(self, project: Project, relay: Relay, role: str, *command: object) -> None:
        self.relay = relay
        self.is_worker = role.startswith("worker")
        self.busy = False
        self._project, self._role, self._command = project, role, command
        self._lives = 0

    async def start(self) -> None:
        """Start a new process, and wait until it is at work."""
        self._spawn()
        await eventually(self._at_work, 60)

    def _spawn(self) -> None:
        self._lives += 1
        self.name = f"{self._role}-{self._lives}"
        env = {"AIOQUEUE_DSN": self.relay.dsn, "CHAOS_NAME": self.name}
        self.process: Process = self._project.python("-m", *self._command, env=env)

    def _at_work(self) -> bool:
        if self.process.returncode:
            if "cannot reach Postgres" not in self.process.stderr:
                raise RuntimeError(f"{self.name} did not start: {self.process}")
            self._spawn()  # as a supervisor would
        return ("working on" if self.is_worker else "producing") in self.process.stdout

    async def end(self, number: signal.Signals) -> None:
        """Signal the process, and check how it exits."""
        self.process.send_signal(number)
        await self.process.finish(-number if number == signal.SIGKILL else 0)


class Saboteur:
    """The seed fixes the kinds, lengths and times of the faults; victims depend on who is free."""

    def __init__(self, server: Server, nodes: Sequence[Node], seed: int) -> None:
        self.faults: list[Fault] = []
        self._server = server
        self._nodes = nodes
        self._chance = random.Random(seed)
        self._server_turn = asyncio.Lock()

    async def run(self, kinds: Sequence[str], count: int, seconds: float) -> None:
        """Spread `count` faults over `seconds`. Each kind comes once before any comes again."""
        chance, began = self._chance, monotonic()
        drawn = chance.sample(kinds, len(kinds))
        drawn += chance.choices(kinds, [WEIGHTS[kind] for kind in kinds], k=count)
        plan = [
            (kind, LONG if chance.random() < (0.7 if kind == "stop" else 0.25) else BRIEF)
            for kind in drawn[:count]
        ]
        async with asyncio.TaskGroup() as tasks:
            for number, (kind, length) in enumerate(plan):
                await asyncio.sleep(began + seconds * (number + 0.5) / count - monotonic())
                if kind in ("backends", "crash"):
                    tasks.create_task(self._hit_server(kind))
                else:
                    tasks.create_task(self._hit_node(kind, length))

    async def _hit_server(self, kind: str) -> None:
        async with self._server_turn:
            began = monotonic()
            server = self._server
            await asyncio.to_thread(server.restart if kind == "crash" else server.kill_backends)
            self.faults.append(Fault(kind, None, began, monotonic()))

    async def _hit_node(self, kind: str, length: float) -> None:
        node = await self._victim(kind)
        name, began = node.name, monotonic()
        if kind in ("kill", "term"):
            await node.end(signal.SIGKILL if kind == "kill" else signal.SIGTERM)
            await node.start()
        else:
            send, relay = node.process.send_signal, node.relay
            steps: dict[str, tuple[Callable[[], None], Callable[[], None]]] = {
                "stop": (partial(send, signal.SIGSTOP), partial(send, signal.SIGCONT)),
                "cut": (relay.cut, relay.restore),
                "freeze": (relay.freeze, relay.restore),
            }
            harm, heal = steps[kind]
            harm()
            await asyncio.sleep(length)
            heal()
        self.faults.append(Fault(kind, name, began, monotonic()))
        node.busy = False

    async def _victim(self, kind: str) -> Node:
        nodes = [node for node in self._nodes if node.is_worker or kind in ("cut", "freeze")]
        writing: list[str] = []
        if kind == "stop":
            # The fence matters most to a worker that is stopped inside a transaction.
            with suppress(AssertionError):
                writing = await eventually(self._writing, 2)
        while not (free := [node for node in nodes if not node.busy]):
            await asyncio.sleep(0.05)
        node = self._chance.choice([node for node in free if node.name in writing] or free)
        node.busy = True
        return node

    async def _writing(self) -> list[str]:
        query = """select application_name from pg_stat_activity where query like 'insert%books%'
                   and state = 'idle in transaction' and state_change > now() - interval '0.15s'"""
        async with self._server_turn:
            return [name for (name,) in await asyncio.to_thread(self._server.sql, query)]
