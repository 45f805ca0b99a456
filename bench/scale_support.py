"""A replica on the yardstick, and what it says of itself."""

import asyncio
import contextlib
import json

from prometheus_client.parser import text_string_to_metric_families

from comparison.servers import YARDSTICK
from harness import Server


@contextlib.contextmanager
def replica(postgres, **options):
    """Unlike Server's own `with`, it does not print its log over the figures."""
    with contextlib.closing(Server(YARDSTICK, database=postgres.uri, backend="postgres", **options)) as server:
        yield server.start()


async def open_stream(port, method, path, body=None):
    """On a bare socket, because httpx's pool slows down with each connection that it holds."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    content = json.dumps(body) if body else ""
    headers = f"Host: 127.0.0.1:{port}\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    writer.write(f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{content}".encode())
    assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
    return reader, writer


def usage(server):
    families = text_string_to_metric_families(server.http.get("/metrics").raise_for_status().text)
    metrics = {sample.name: sample.value for family in families for sample in family.samples}
    others = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    return {
        "server MiB": metrics["process_resident_memory_bytes"] / 2**20,
        "workers MiB": metrics["cairn_workers_resident_bytes"] / 2**20,
        "goroutines": metrics["go_goroutines"],
        "open files": metrics["process_open_fds"],
        "connections": server.sql(others)[0][0],
        "streams": metrics["cairn_open_streams"],
        "CPU seconds": metrics["process_cpu_seconds_total"],
    }
