"""A private Postgres in a directory, which runs for as long as any process holds it."""

import os
import sys
from contextlib import AbstractContextManager

from aioqueue._model.errors import ConfigurationError


def serve(directory: str | os.PathLike[str]) -> AbstractContextManager[str]:
    """Start or join the server in `directory` and give its DSN. Entering and leaving block."""
    if sys.platform == "win32":
        raise ConfigurationError("embedded Postgres needs Linux or macOS: use a postgresql:// DSN")
    from aioqueue._embedded.holder import hold

    return hold(directory)
