"""Serves the metrics port, with Triton's metrics and those of every HTTP worker on one page.

This runs in threads of `wayra serve`, so that busy workers don't delay it. The workers keep their
counts in files of one folder, as `prometheus_client` does for a program of several processes.
"""

import http.client
import socket
import socketserver
import threading
from contextlib import closing
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from wayra_server.http.settings import Settings

_TIMEOUT_SECONDS = 10.0
_TRITON_TIMEOUT_SECONDS = 4.0
"""This is well within the 10 s that Prometheus gives a scrape by default."""
_STOP_POLL_SECONDS = 0.1


class MetricsServer(socketserver.ThreadingTCPServer):
    """Listens from when it is made until `stop`. The workers keep their counts in `folder`."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, settings: Settings, family: socket.AddressFamily, folder: Path) -> None:
        self.address_family = family
        super().__init__((settings.host, settings.metrics_port), _Handler)
        self._triton_address = settings.triton_metrics_address
        self._folder = folder
        threading.Thread(target=self.serve_forever, args=[_STOP_POLL_SECONDS], daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def page(self) -> bytes:
        """Return all the metrics in Prometheus's text format."""
        # This is imported late, so that a server's start need not wait for it.
        from prometheus_client import CollectorRegistry, Gauge, generate_latest, multiprocess

        triton_page = self._triton_page()
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry, str(self._folder))
        is_up = Gauge("wayra_triton_up", "1 if Triton gave its metrics", registry=registry)
        is_up.set(bool(triton_page))
        return triton_page + generate_latest(registry)

    def _triton_page(self) -> bytes:
        """Fetch Triton's metrics. If it is down they are empty, and the workers' still show."""
        triton = http.client.HTTPConnection(self._triton_address, timeout=_TRITON_TIMEOUT_SECONDS)
        try:
            with closing(triton):
                triton.request("GET", "/metrics")
                return triton.getresponse().read()
        except (OSError, http.client.HTTPException):
            return b""


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = _TIMEOUT_SECONDS

    def do_GET(self) -> None:
        """Answer /metrics with the page. Any other path is 404."""
        if self.path.partition("?")[0].rstrip("/") != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND, explain="The metrics are at /metrics")
            return
        page = self.server.page()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, format: str, *args: object) -> None:
        """Do nothing. The base class would log every scrape, and one comes every few seconds."""
