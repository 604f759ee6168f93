"""A user's project in a directory, and the processes that are run in it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

from tests.support.waiting import PATIENCE, eventually

CHECKOUT = Path(__file__).parents[2]
_PREAMBLE = """\
import asyncio, os, sys, time
import aioqueue
from aioqueue import *
app = App({arguments})
"""


class Project:
    """Runs Python in `path`, with `env` added to the environment (None unsets a variable)."""

    def __init__(self, path, dsn=None, schema="aioqueue"):
        self.path = Path(path)
        self.schema = schema
        self.env = {"AIOQUEUE_DSN": dsn, "PYTHONPATH": str(CHECKOUT), "PYTHONUNBUFFERED": "1"}
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.close()

    def write(self, name, text):
        """Write a file, dedented, and return its path."""
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(text), encoding="utf-8")
        return file

    def write_app(self, source="", **options):
        """Write tasks.py, the commands' app: the usual imports, `app = App(...)`, then `source`."""
        options = {"schema": self.schema} | options
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        self.env["AIOQUEUE_APP"] = "tasks:app"
        return self.write("tasks.py", _PREAMBLE.format(arguments=arguments) + dedent(source))

    def spawn(self, *args, **options):
        """Start `python -m aioqueue ARGS`."""
        return self.python("-m", "aioqueue", *args, **options)

    def script(self, source, *args, **options):
        """Start a script, which may say `from tasks import app`."""
        file = self.write(f"script_{len(self._processes)}.py", source)
        return self.python(file, *args, **options)

    def python(self, *args, env=None, input=b"", **popen):
        """Start `python ARGS`, with `input` as its standard input."""
        env = os.environ | self.env | (env or {})
        env = {name: str(value) for name, value in env.items() if value is not None}
        command = [sys.executable, *map(str, args)]
        self._processes.append(Process(command, input, **{"cwd": self.path, "env": env} | popen))
        return self._processes[-1]

    async def run(self, *args, code=0, **options):
        """Run `python -m aioqueue ARGS` to its end, and check its exit code unless that is None."""
        return await self.spawn(*args, **options).finish(code)


class Process:
    """A child in a process group of its own. Its output goes to files, so it never blocks."""

    def __init__(self, command, input=b"", **popen):
        self._directory = tempfile.TemporaryDirectory(prefix="aioqueue-test-")
        self._files = files = Path(self._directory.name)
        self._lines_read = {"stdout": 0, "stderr": 0}
        (files / "stdin").write_bytes(input.encode() if isinstance(input, str) else input)
        with (
            (files / "stdin").open("rb") as stdin,
            (files / "stdout").open("ab") as stdout,
            (files / "stderr").open("ab") as stderr,
        ):
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            self._popen = subprocess.Popen(command, start_new_session=True, **streams | popen)
        self.pid = self._popen.pid

    def __repr__(self):
        head = f"{self._popen.args[1:]}, exit code {self.returncode}"
        return f"{head}\n--- stdout\n{self.stdout[-4000:]}\n--- stderr\n{self.stderr[-4000:]}"

    @property
    def returncode(self):
        return self._popen.poll()

    @property
    def stdout(self):
        return self._read("stdout")

    @property
    def stderr(self):
        return self._read("stderr")

    def json(self):
        return json.loads(self.stdout)

    async def line(self, containing="", *, stream="stdout", timeout=PATIENCE):
        """Read on to the next line that has `containing` in it, and return that line."""

        def look():
            ended = self.returncode is not None
            for line in self._read(stream).split("\n")[self._lines_read[stream] : -1]:
                self._lines_read[stream] += 1
                if containing in line:
                    return [line]
            assert not ended
            return None

        return (await self._until(look, f"print {containing!r}", timeout))[0]

    async def wait(self, timeout=PATIENCE):
        """Wait for the exit code."""
        await self._until(lambda: self.returncode is not None, "exit", timeout)
        return self.returncode

    async def finish(self, code=0, timeout=PATIENCE):
        """Wait, check the exit code unless `code` is None, and return this process."""
        await self.wait(timeout)
        assert code in (None, self.returncode), f"expected exit code {code}: {self}"
        return self

    def send_signal(self, number):
        self._popen.send_signal(number)

    def terminate(self):
        self._popen.terminate()

    def kill(self):
        self._popen.kill()

    def interrupt(self):
        """Ctrl+C, which a terminal sends to the whole group."""
        os.killpg(self.pid, signal.SIGINT)

    def close(self):
        """Kill whatever is left of the group."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._popen.wait()
        self._directory.cleanup()

    def _read(self, stream):
        return (self._files / stream).read_text(encoding="utf-8", errors="replace")

    async def _until(self, predicate, what, timeout):
        try:
            return await eventually(predicate, timeout)
        except AssertionError:
            raise AssertionError(f"the process did not {what}: {self}") from None
