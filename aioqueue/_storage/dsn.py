"""Which database to use, and its address as asyncpg wants it.

Addresses are read here and not by asyncpg, which quotes pieces of passwords in its errors and
sends the libpq options that it does not know to the server. No message here quotes the address.
"""

import configparser
import os
import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

from aioqueue._model.errors import ConfigurationError

_EXAMPLE = "postgresql://user:password@host:5432/database"
_ESCAPING = "percent-encode @ / ? # % in the user, password and database (@ is %40, / is %2F)"

# The libpq options that have an effect here, and the variables that stand in for them.
_VARIABLES = {
    "dbname": "PGDATABASE",
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
} | {
    name: "PG" + name.replace("_", "").upper()
    for name in (
        *("host", "hostaddr", "port", "user", "password", "service", "options", "requiressl"),
        *("sslmode", "sslrootcert", "target_session_attrs", "channel_binding", "gssencmode"),
        *("require_auth", "requirepeer", "sslcrldir", "sslcertmode", "sslsni"),
    )
}
_SYNONYMS = {
    "database": "dbname",
    "timeout": "connect_timeout",
    "prepared_statement_cache_size": "statement_cache_size",
}
# asyncpg takes these only inside a URL.
_FORWARDED = {
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version", "passfile", "krbsrvname", "gsslib"),
}
# Security options that asyncpg lacks, with the values that demand nothing of it.
_UNSUPPORTED = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
}
# Tuning for other clients: libpq, SQLAlchemy, Prisma, Supabase.
_IGNORED = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "client_encoding", "sslcompression", "load_balance_hosts"),
    *("gssdelegation", "max_protocol_version", "async_fallback", "prepare_threshold"),
    *("schema", "connection_limit", "pool_timeout", "socket_timeout", "supa"),
}
_KNOWN = {
    *(*_VARIABLES, *_SYNONYMS, *_FORWARDED, *_IGNORED),
    *("ssl", "pgbouncer", "statement_cache_size", "fallback_application_name"),
}
_SSL_MODES = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]
_SESSIONS = ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"]
_BOOLEANS = configparser.ConfigParser.BOOLEAN_STATES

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
            raise ConfigurationError(f"The database address is {what}. It looks like {_EXAMPLE}.")
        return given.strip()
    for variable in ("AIOQUEUE_DSN", "DATABASE_URL"):
        if given := os.environ.get(variable, "").strip():
            return given
    naming = ("host", "hostaddr", "port", "dbname", "user", "service")
    if any(os.environ.get(_VARIABLES[name]) for name in naming):
        return "postgresql://"
    raise ConfigurationError(
        f"No database is named. Set AIOQUEUE_DSN or DATABASE_URL to {_EXAMPLE}, or pass that to "
        "App() or --dsn. embedded:DIR in its place runs a private Postgres in the directory DIR."
    )


class Address:
    """A URL or a `key=value` string, as `arguments` for `asyncpg.connect`. Safe to print."""

    def __init__(self, dsn: str) -> None:
        options = _read(dsn.strip())
        _refuse_unsupported(options)
        _settle_tls(options)
        hosts, ports = _servers(options)
        forwarded = {name: value for name, value in options.items() if name in _FORWARDED}
        password = options.get("password")
        session = options.get("target_session_attrs", "read-write" if len(hosts) > 1 else "any")
        self.arguments: dict[str, Any] = {
            "dsn": f"postgresql://?{urlencode(forwarded)}",
            "host": hosts or None,
            "port": ports,
            "user": options.get("user"),
            # A function, so that tools which print a traceback's variables cannot show it.
            "password": password and (lambda: password),
            "database": options.get("dbname"),
            "timeout": _number(options, "connect_timeout") or 10.0,
            "target_session_attrs": _one_of(_SESSIONS, "target_session_attrs", session),
            "server_settings": _server_settings(options),
        }
        if "statement_cache_size" in options:
            self.arguments["statement_cache_size"] = int(_number(options, "statement_cache_size"))
        elif _BOOLEANS.get(options.get("pgbouncer", "").lower()):
            self.arguments["statement_cache_size"] = 0
        servers = ",".join(
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            for host, port in zip(hosts or ["localhost"], ports, strict=True)
        )
        self._shown = f"{servers}/{options['dbname']}" if "dbname" in options else servers
        secrets = [options[name] for name in ("password", "sslpassword") if name in options]
        self._secrets = {*secrets, *(quote(secret, safe="") for secret in secrets)}
        self._dsn = dsn.strip()
        self.url = _plain_url(options, servers, self.arguments)
        """The same address, password included, in the form that other clients take."""

    def __str__(self) -> str:
        return self._shown

    def __repr__(self) -> str:
        return f"<Address {self}>"

    def redact(self, text: str) -> str:
        """`text` without this address's passwords."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            # A very short password is also a piece of many innocent words.
            pattern = re.escape(secret) if len(secret) > 4 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            text = re.sub(pattern, "***", text.replace(self._dsn, self._shown))
        return text


def _plain_url(options: dict[str, str], servers: str, arguments: dict[str, Any]) -> str:
    kept = {*_FORWARDED, "application_name", "options"}
    query = {name: value for name, value in options.items() if name in kept or name not in _KNOWN}
    if arguments["target_session_attrs"] != "any":
        query["target_session_attrs"] = arguments["target_session_attrs"]
    if not arguments["host"] or "/" in servers:  # a unix socket
        servers = ""
        query["port"] = ",".join(map(str, arguments["port"]))
        if arguments["host"]:
            query["host"] = ",".join(arguments["host"])
    user, password, name = (quote(options.get(k, ""), "") for k in ("user", "password", "dbname"))
    login = f"{user}:{password}@" if password else user and f"{user}@"
    url = f"postgresql://{login}{servers}/{name}?{urlencode(query, quote_via=quote)}"
    return url.removesuffix("?")


def _read(dsn: str) -> dict[str, str]:
    """The options in libpq's order of precedence: the address, its service, the environment."""
    if url := re.match(r"([A-Za-z][\w.-]*)(?:\+\w+)?://", dsn):
        if url[1].lower() not in ("postgresql", "postgres", "postgis"):
            raise ConfigurationError(
                f"The database address starts with {url[0]}, but aioqueue needs Postgres: "
                f"{_EXAMPLE}."
            )
        given = _read_url(dsn[url.end() :])
    else:
        given = _read_keywords(dsn)
    given = {_SYNONYMS.get(name, name): value for name, value in given.items() if value}
    if any("\0" in value for value in given.values()):
        raise ConfigurationError("The database address holds a NUL character.")
    inherited = {name: value for name, key in _VARIABLES.items() if (value := os.environ.get(key))}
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
        if any("@" in value and name not in _KNOWN for name, value in query.items()):
            continue
        for name, value in pairs:
            if name in _KNOWN and value != query[name]:
                raise ConfigurationError(f"The database URL sets {name} twice.")
        if "options" in query:
            query["options"] = query["options"].replace("+", " ")  # as urlencode writes a space
        found = {"user": user, "password": password, "host": location["hosts"]}
        found |= {"dbname": location["dbname"] or ""} | query
        with suppress(UnicodeDecodeError):
            return {name: unquote(value, errors="strict") for name, value in found.items()}
        break
    raise ConfigurationError(
        f"The database URL cannot be read. Write it as {_EXAMPLE}?name=value, with a number for "
        f"the port, and {_ESCAPING}."
    )


def _read_keywords(dsn: str) -> dict[str, str]:
    options, position = {}, 0
    while (pair := _KEYWORD.match(dsn, position)) and pair[1] in _KNOWN:
        options[pair[1]] = re.sub(r"\\(.)", r"\1", pair[2] or pair[3] or "")
        position = pair.end()
    if not options:
        raise ConfigurationError(
            f"The database address is not a URL ({_EXAMPLE}), keywords (host=... dbname=...) "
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


def _refuse_unsupported(options: dict[str, str]) -> None:
    for name, value in options.items():
        if name in _UNSUPPORTED and value not in _UNSUPPORTED[name]:
            raise ConfigurationError(
                f"The database address (or {_VARIABLES[name]}) sets {name}={value}, which the "
                "asyncpg driver cannot enforce. Remove it; to authenticate the server, use "
                "sslmode=verify-full with sslrootcert=system or sslrootcert=FILE."
            )
        if name not in _KNOWN and re.match("(?i)ssl|tls|gss|require|channel|oauth|scram", name):
            raise ConfigurationError(f"The database address has an unknown security option {name}.")


def _settle_tls(options: dict[str, str]) -> None:
    """Fold the ways to ask for TLS into `sslmode`; the strictest wins."""
    modes = []
    for name in ("sslmode", "ssl", "requiressl"):
        if mode := options.get(name, "").lower().replace("_", "-"):
            if name != "sslmode" and mode in _BOOLEANS:
                off = "disable" if name == "ssl" else "prefer"
                mode = "require" if _BOOLEANS[mode] else off
            modes.append(_one_of(_SSL_MODES, name, mode))
    if modes:
        options["sslmode"] = max(modes, key=_SSL_MODES.index)
    if options.get("sslrootcert") == "system":
        # Anyone can get a certificate from a public authority, so the name must match too.
        if options.setdefault("sslmode", "verify-full") != "verify-full":
            raise ConfigurationError("sslrootcert=system needs sslmode=verify-full.")
        paths = ssl.get_default_verify_paths()
        options["sslrootcert"] = paths.cafile or paths.openssl_cafile
    if options.get("sslmode") in _SSL_MODES[3:]:
        for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
            if name in options and not Path(options[name]).exists():
                raise ConfigurationError(f"The {name} file {options[name]} does not exist.")


def _servers(options: dict[str, str]) -> tuple[list[str], list[int]]:
    """The hosts, and a port for each. With no host, asyncpg tries the local sockets."""
    entries = options.get("host", "").split(",")
    ports = options.get("port", "").split(",")
    addresses = options["hostaddr"].split(",") if "hostaddr" in options else []
    if addresses and "host" in options and options.get("sslmode") == "verify-full":
        raise ConfigurationError("asyncpg cannot verify host while it connects to hostaddr.")
    count = len(addresses or entries)
    entries, ports = (each * count if len(each) == 1 else each for each in (entries, ports))
    if not len(entries) == len(ports) == count:
        raise ConfigurationError("The database address needs one port, or one for each host.")
    hosts, numbers = [], []
    for entry, port in zip(entries, ports, strict=True):
        if both := re.fullmatch(r"(?:\[(.+)\]|([^:]*|/.*?))(?::(\d*))?", entry):
            entry, port = both[1] or both[2], both[3] or port
        if port and not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65536):
            raise ConfigurationError(
                f"The database's port must be a number from 1 to 65535. In a URL, {_ESCAPING}."
            )
        hosts.append(entry)
        numbers.append(int(port or 5432))
    hosts = addresses or hosts
    return ([] if hosts == [""] else [host or "localhost" for host in hosts]), numbers


def _server_settings(options: dict[str, str]) -> dict[str, str]:
    """The start-up parameters. PgBouncer refuses most, so only the name goes unasked."""
    name = options.get("application_name") or options.get("fallback_application_name", "aioqueue")
    asked = {key: value for key, value in options.items() if key not in _KNOWN or key == "options"}
    return {"application_name": name, **asked}


def _one_of(choices: list[str], name: str, value: str) -> str:
    if value not in choices:
        raise ConfigurationError(f"The database's {name} must be one of {', '.join(choices)}.")
    return value


def _number(options: dict[str, str], name: str) -> float:
    if not re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]+)?", value := options.get(name, "0")):
        raise ConfigurationError(f"The database's {name} must be a number.")
    return max(float(value), 0.0)
