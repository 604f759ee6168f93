"""Finds the address, and reads its text into libpq options."""

import configparser
import os
import re
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

from aioqueue._model.errors import ConfigurationError
from aioqueue._storage.dsn.options import (
    ESCAPING,
    EXAMPLE,
    KNOWN,
    SYNONYMS,
    VARIABLES,
)

_HOST = r"(?:\[[\w:.%]+\]|[\w.%~-]*)(?::\d*)?"
_PAIR = r"[\w.]+=[^&]*"
_LOCATION = re.compile(
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/(?P<dbname>[^/?]*))?(?:\?(?P<query>(?:{_PAIR}(?:&+|$))*))?"
)
_KEYWORD = re.compile(r"(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|(?!')((?:\\.|[^\s\\])*))(?:\s+|$)")


def resolve(dsn: str | Callable[[], str] | None) -> str:
    """The argument, else AIOQUEUE_DSN, else DATABASE_URL, else what the PG* variables name."""
    if dsn is not None:
        given = dsn() if callable(dsn) else dsn
        if not isinstance(given, str) or not given.strip():
            what = "empty" if isinstance(given, str) else f"a {type(given).__name__}, not a str"
            raise ConfigurationError(f"The database address is {what}. It looks like {EXAMPLE}.")
        return given.strip()
    for variable in ("AIOQUEUE_DSN", "DATABASE_URL"):
        if given := os.environ.get(variable, "").strip():
            return given
    naming = ("host", "hostaddr", "port", "dbname", "user", "service")
    if any(os.environ.get(VARIABLES[name]) for name in naming):
        return "postgresql://"
    raise ConfigurationError(
        f"No database is named. Set AIOQUEUE_DSN or DATABASE_URL to {EXAMPLE}, or pass that to "
        "App() or --dsn. embedded:DIR in its place runs a private Postgres in the directory DIR."
    )


def read(dsn: str) -> dict[str, str]:
    """The options in libpq's order of precedence: the address, its service, the environment."""
    if url := re.match(r"([A-Za-z][\w.-]*)(?:\+\w+)?://", dsn):
        if url[1].lower() not in ("postgresql", "postgres", "postgis"):
            raise ConfigurationError(
                f"The database address starts with {url[0]}, but aioqueue needs Postgres: "
                f"{EXAMPLE}."
            )
        given = _read_url(dsn[url.end() :])
    else:
        given = _read_keywords(dsn)
    given = {SYNONYMS.get(name, name): value for name, value in given.items() if value}
    if any("\0" in value for value in given.values()):
        raise ConfigurationError("The database address holds a NUL character.")
    inherited = {name: value for name, key in VARIABLES.items() if (value := os.environ.get(key))}
    if service := (inherited | given).get("service"):
        inherited |= _read_service(service)
    if "ssl" in given:
        inherited.pop("sslmode", None)
    return inherited | given


def _read_url(rest: str) -> dict[str, str]:
    # Passwords come unescaped, so the login ends at the first @ that a whole location follows.
    for start in (0, *(at.end() for at in re.finditer("@", rest))):
        user, _, password = rest[: max(start - 1, 0)].partition(":")
        location = _LOCATION.fullmatch(rest, start)
        if not location or re.search("[/?]", user):
            continue
        if "@" in (location["dbname"] or ""):
            break  # two readings, and the wrong one would send the password to the wrong host
        pairs = [pair.split("=", 1) for pair in (location["query"] or "").split("&") if pair]
        query = dict(pairs)
        if any("@" in value and name not in KNOWN for name, value in query.items()):
            continue
        for name, value in pairs:
            if name in KNOWN and value != query[name]:
                raise ConfigurationError(f"The database URL sets {name} twice.")
        if "options" in query:
            query["options"] = query["options"].replace("+", " ")  # as urlencode writes a space
        found = {"user": user, "password": password, "host": location["hosts"]}
        found |= {"dbname": location["dbname"] or ""} | query
        with suppress(UnicodeDecodeError):
            return {name: unquote(value, errors="strict") for name, value in found.items()}
        break
    raise ConfigurationError(
        f"The database URL cannot be read. Write it as {EXAMPLE}?name=value, with a number for "
        f"the port, and {ESCAPING}."
    )


def _read_keywords(dsn: str) -> dict[str, str]:
    options, position = {}, 0
    while (pair := _KEYWORD.match(dsn, position)) and pair[1] in KNOWN:
        options[pair[1]] = re.sub(r"\\(.)", r"\1", pair[2] or pair[3] or "")
        position = pair.end()
    if not options:
        raise ConfigurationError(
            f"The database address is not a URL ({EXAMPLE}), keywords (host=... dbname=...) "
            "or embedded:DIR."
        )
    if position < len(dsn):
        raise ConfigurationError(
            f"The database address cannot be read after {list(options)[-1]}=. What follows is not "
            "a libpq option; a value with spaces goes in single quotes."
        )
    return options


def _read_service(name: str) -> dict[str, str]:
    path = os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")
    services = configparser.ConfigParser(interpolation=None, strict=False, delimiters="=")
    with suppress(configparser.Error, UnicodeDecodeError, KeyError):  # they quote the file's lines
        services.read(path, encoding="utf-8-sig")
        return {option: value for option, value in services[name].items() if value}
    raise ConfigurationError(f"The database service {name!r} cannot be read from {path}.")
