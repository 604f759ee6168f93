"""Loopback ports, and the DSNs that lead to them."""

import random
import socket
from contextlib import suppress
from urllib.parse import urlsplit

HOST = "127.0.0.1"


def free_port():
    """A port below the ephemeral range, so no client takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with suppress(OSError), socket.socket() as probe:
            probe.bind((HOST, port))
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def through(dsn, *ports):
    """`dsn` on another port; several make a multi-host DSN."""
    parts = urlsplit(dsn)
    user, at, _ = parts.netloc.rpartition("@")
    hosts = ",".join(f"{HOST}:{port}" for port in ports)
    return parts._replace(netloc=user + at + hosts).geturl()
