"""Checks an address's options, and turns them into asyncpg's arguments."""

import configparser
import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from aioqueue._model.errors import ConfigurationError
from aioqueue._storage.dsn.options import (
    ESCAPING,
    FORWARDED,
    KNOWN,
    UNSUPPORTED,
    VARIABLES,
)
from aioqueue._storage.dsn.reading import read

_SSL_MODES = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]
_SESSIONS = ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"]
_BOOLEANS = configparser.ConfigParser.BOOLEAN_STATES


class Address:
    """A URL or a `key=value` string, as `arguments` for `asyncpg.connect`. Safe to print."""

    def __init__(self, dsn: str) -> None:
        options = read(dsn.strip())
        _refuse_unsupported(options)
        _settle_tls(options)
        hosts, ports = _servers(options)
        forwarded = {name: value for name, value in options.items() if name in FORWARDED}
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
    kept = {*FORWARDED, "application_name", "options"}
    query = {name: value for name, value in options.items() if name in kept or name not in KNOWN}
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


def _refuse_unsupported(options: dict[str, str]) -> None:
    for name, value in options.items():
        if name in UNSUPPORTED and value not in UNSUPPORTED[name]:
            raise ConfigurationError(
                f"The database address (or {VARIABLES[name]}) sets {name}={value}, which the "
                "asyncpg driver cannot enforce. Remove it; to authenticate the server, use "
                "sslmode=verify-full with sslrootcert=system or sslrootcert=FILE."
            )
        if name not in KNOWN and re.match("(?i)ssl|tls|gss|require|channel|oauth|scram", name):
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
                f"The database's port must be a number from 1 to 65535. In a URL, {ESCAPING}."
            )
        hosts.append(entry)
        numbers.append(int(port or 5432))
    hosts = addresses or hosts
    return ([] if hosts == [""] else [host or "localhost" for host in hosts]), numbers


def _server_settings(options: dict[str, str]) -> dict[str, str]:
    """The start-up parameters. PgBouncer refuses most, so only the name goes unasked."""
    name = options.get("application_name") or options.get("fallback_application_name", "aioqueue")
    asked = {key: value for key, value in options.items() if key not in KNOWN or key == "options"}
    return {"application_name": name, **asked}


def _one_of(choices: list[str], name: str, value: str) -> str:
    if value not in choices:
        raise ConfigurationError(f"The database's {name} must be one of {', '.join(choices)}.")
    return value


def _number(options: dict[str, str], name: str) -> float:
    if not re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]+)?", value := options.get(name, "0")):
        raise ConfigurationError(f"The database's {name} must be a number.")
    return max(float(value), 0.0)
