"""Creates a Postgres data directory, and reads what its server says about itself."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aioqueue._embedded import account
from aioqueue._model.errors import DatabaseUnavailable


def create(binaries: Path, data: Path, log: Path, flags: Sequence[str] = (), **popen: Any) -> None:
    """Run initdb. `data` appears complete or not at all."""
    draft = data.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    account.make_directory(draft)
    defaults = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
    with log.open("wb") as output:
        command = [str(binaries / "initdb"), "-D", str(draft), *defaults, *flags]
        initdb = account.spawn(command, stdout=output, stderr=output, **popen)
    if initdb.wait() != 0:
        raise failure("could not be created", log)
    draft.rename(data)
    parent = os.open(data.parent, os.O_RDONLY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)


def pid_file(data: Path) -> dict[str, str]:
    """The fields of postmaster.pid that have been written so far."""
    fields = ("pid", "data", "started", "port", "sockets", "address", "memory", "status")
    try:
        lines = os.fsdecode((data / "postmaster.pid").read_bytes()).split("\n")
    except FileNotFoundError:
        return {}
    return dict(zip(fields, map(str.strip, lines), strict=False))


def failure(what: str, log: Path) -> DatabaseUnavailable:
    """An error that quotes Postgres's own complaint."""
    text = log.read_text(errors="replace").strip()
    complaints = re.findall(r"(?:FATAL|PANIC|error): +(.+)", text)
    reason = complaints[-1] if complaints else text.rpartition("\n")[2]
    if os.geteuid() == 0 and "Permission denied" in reason:
        reason += "; as root, install setpriv (util-linux) or run as an ordinary user"
    return DatabaseUnavailable(f"Postgres {what} ({reason or 'no message'}): see {log}")
