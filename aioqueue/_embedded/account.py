"""Runs Postgres's programs under an account that they accept, which root is not.

Root's servers run as `nobody` with one capability, to pass through closed directories. So data and
binaries may lie below /root with no permission changed, and the data can stay in a directory that
only root may enter, out of the reach of everything else that runs as `nobody`.
"""

import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from aioqueue._embedded.locks import no_fork

NOBODY = 65534


def spawn(command: Sequence[str | Path], **options: Any) -> subprocess.Popen[bytes]:
    """`Popen` as the server's account, untouched by the caller's PG* variables."""
    if os.geteuid() == 0:
        if prefix := _setpriv():
            command = [*prefix, *command]
        else:
            options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    with no_fork:
        return subprocess.Popen(command, env=env, cwd="/", stdin=subprocess.DEVNULL, **options)


def make_directory(path: Path) -> None:
    """Create a directory for the server's account alone. Its parent must be one of ours."""
    path.mkdir(0o700)
    if os.geteuid() == 0:
        os.chown(path, NOBODY, NOBODY)
    admit(path.parent)


def admit(directory: Path) -> None:
    """Close one of our directories as far as still lets the server's account through."""
    directory.chmod(0o711 if os.geteuid() == 0 and not _setpriv() else 0o700)


@cache
def _setpriv() -> list[str]:
    """The command that drops root but keeps the capability; empty where the system cannot."""
    if program := shutil.which("setpriv") or shutil.which("setpriv", path=os.defpath):
        for capability in ("dac_read_search", "dac_override"):  # Docker grants only the second
            prefix = [
                program,
                f"--reuid={NOBODY}",
                f"--regid={NOBODY}",
                "--clear-groups",
                "--no-new-privs",
                "--securebits=+no_setuid_fixup",  # or access(2) would ignore the capability
                f"--inh-caps=-all,+{capability}",
                f"--ambient-caps=+{capability}",
            ]
            if subprocess.run([*prefix, "/bin/sh", "-c", ":"], capture_output=True).returncode == 0:
                return prefix
    return []
