"""The files of an embedded database, all in one private directory inside the user's."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from aioqueue._model.errors import ConfigurationError

_NAME = "aioqueue.pg"
_HARMLESS = {"lost+found", ".DS_Store", ".gitignore", ".gitkeep"}
# A socket's whole path must fit in 103 bytes, and clients split a host at commas.
_USABLE_AS_HOST = re.compile(r"[\w ./@+-]{1,84}", re.ASCII)


class Home:
    """The paths of the data, the log and the locks, and the DSN that follows from them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / "postgres.log"
        self.gate = path / "gate.lock"  # held to join, start or stop
        self.holders = path / "holders.lock"  # shared by all who use the server
        self.server = path / "server.lock"  # inherited by every process of the server
        self.watcher = path / "watcher.lock"  # held by the watcher

        self._link: Path | None = None
        if not _USABLE_AS_HOST.fullmatch(str(path)):
            status = path.stat()
            self._link = Path(f"/tmp/aioqueue-{status.st_uid}-{status.st_dev}-{status.st_ino}")
        self.data = (self._link or path) / "data"
        self.socket = self.data / ".s.PGSQL.5432"
        host = quote(str(self.data))
        self.dsn = f"postgresql://postgres@/postgres?host={host}&port=5432&sslmode=disable"

    @classmethod
    def claim(cls, directory: str | os.PathLike[str]) -> "Home":
        """Open the home in `directory`, or make one if nothing else is there."""
        if not os.fspath(directory):
            raise ConfigurationError("embedded: needs a directory, as in embedded:.aioqueue")
        parent = Path(os.path.realpath(os.path.expanduser(directory)))
        parent.mkdir(parents=True, exist_ok=True)
        entries = set(os.listdir(parent)) - _HARMLESS
        if entries and _NAME not in entries:
            raise ConfigurationError(
                f"{parent} has other files in it: give embedded: a new or empty directory"
            )
        path = parent / _NAME
        path.mkdir(0o700, exist_ok=True)
        if (owner := path.lstat().st_uid) != os.geteuid():
            raise ConfigurationError(
                f"the embedded database in {parent} belongs to user {owner}: run as that user"
            )
        home = cls(path)
        for file in (home.gate, home.holders, home.server, home.watcher, home.log):
            file.touch(0o600)
        # The directory is usually inside a project, and a database does not belong in its commits.
        with suppress(FileExistsError), (path / ".gitignore").open("x") as ignore:
            ignore.write("*\n")
        return home

    def link(self) -> None:
        """Give a long or awkward path the short name that `data` goes through."""
        if self._link is None:
            return
        with suppress(FileNotFoundError):
            if self._link.lstat().st_uid != os.geteuid():
                raise ConfigurationError(
                    f"{self._link} belongs to another user: remove it, or use a shorter directory"
                )
            if self._link.readlink() == self.path:
                return
            self._link.unlink()
        self._link.symlink_to(self.path)

    def unlink(self) -> None:
        """Remove what `link` made."""
        if self._link is not None:
            self._link.unlink(missing_ok=True)
