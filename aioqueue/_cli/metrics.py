"""One metrics endpoint for `work --processes`. Importing this loads prometheus_client."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException

import click
from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector


@contextmanager
def serve_merged(ports: Mapping[int, int], port: int, host: str) -> Iterator[int]:
    """Serve what the children serve on `ports`, which maps each one's number to its port."""
    registry = CollectorRegistry()
    registry.register(_Merged(ports))
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise click.ClickException(
            f"cannot serve metrics on {host}:{port} ({error}): choose another --metrics-port"
        ) from None
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()


class _Merged(Collector):
    def __init__(self, ports: Mapping[int, int]) -> None:
        self._ports = ports

    def collect(self) -> list[Metric]:
        ports = dict(self._ports)
        with ThreadPoolExecutor(len(ports) or 1) as pool:
            pages = list(pool.map(_scrape, ports.values()))
        merged: dict[str, Metric] = {}
        for number, page in zip(ports, pages, strict=True):
            for family in text_string_to_metric_families(page):
                if not _describes_database(family):
                    for sample in family.samples:
                        sample.labels["worker_process"] = str(number)
                    if family.name in merged:
                        merged[family.name].samples += family.samples
                merged.setdefault(family.name, family)
        return list(merged.values())


def _describes_database(family: Metric) -> bool:
    """Such a metric is the same in every child, so one copy is served."""
    name = family.name
    return family.type == "gauge" and name.startswith("aioqueue_") and not name.endswith("_created")


def _scrape(port: int) -> str:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=8)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()
    except (OSError, HTTPException):  # the child has just died, or is stuck
        return ""
