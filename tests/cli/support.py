"""What the command-line tests share."""

import os
import pty
import re
import termios
import threading
import urllib.request
from contextlib import suppress

from tests.support import eventually

GREETER = """
@app.worker("greeting", title="Greetings")
async def greet(data: str):
    if data == "bad":
        raise FailItem("no such person")
    print("hello", data)
"""

# Runs until the file `go` exists.
GATED = """
@app.worker("gated", cron_time=100, concurrency=1)
async def gated(data: int):
    os.write(1, f"started {data} {os.getpid()}\\n".encode())
    while not os.path.exists("go"):
        await asyncio.sleep(0.01)
"""

NASTY = "\x1b]0;owned\x07\x1b[2J\x9b\u202e[bold]x[/red] :smile:"
NASTY_AS_TEXT = r"\x1b]0;owned\x07\x1b[2J\x9b\u202e[bold]x[/red] :smile:"


def mistake(process):
    """The one line that a mistake gets."""
    assert process.stdout == ""
    [line] = process.stderr.splitlines()
    assert line.startswith("Error: ")
    return line


def fetch(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=headers), timeout=30) as response:
        return response.read().decode()


class Terminal:
    """A command whose three streams are a pseudo-terminal."""

    def __init__(self, project, *args, columns=200):
        self._master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (40, columns))
        env = {"TERM": "xterm-256color", "COLUMNS": columns, "PYTHONIOENCODING": "utf-8"}
        self.process = project.spawn(*args, env=env, stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        self._bytes = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def raw(self):
        return self._bytes.decode(errors="replace")

    @property
    def text(self):
        return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", self.raw)

    async def shows(self, pattern):
        await eventually(lambda: re.search(pattern, self.text))

    def type(self, text):
        os.write(self._master, text.encode())

    async def finish(self, code=0):
        await self.process.wait()
        await eventually(lambda: not self._reader.is_alive())
        assert self.process.returncode == code, self.text
        return self

    def _read(self):
        with suppress(OSError):
            while chunk := os.read(self._master, 65536):
                self._bytes += chunk
        os.close(self._master)
