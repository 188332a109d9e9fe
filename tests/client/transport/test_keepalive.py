"""A connection that goes silent without closing, as when a host vanishes or a NAT forgets it."""

import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest

from wayra import WayraClient
from wayra.transport import endpoint


@contextmanager
def proxy_to(url):
    """Give a loopback proxy's URL, and a function that silences the connections made so far."""
    host, port = url.split(":")
    silences = []

    def relay(source, target, silence):
        with suppress(OSError):
            while data := source.recv(65536):
                if not silence.is_set():
                    target.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                near = sockets.enter_context(listener.accept()[0])
                far = sockets.enter_context(socket.create_connection((host, int(port))))
                silences.append(threading.Event())
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=relay, args=[*ends, silences[-1]], daemon=True).start()

    def go_silent():
        for silence in silences:
            silence.set()

    with ExitStack() as sockets:
        listener = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
        sockets.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", go_silent


@pytest.mark.slow
def test_a_call_moves_to_a_new_connection_when_pings_go_unanswered(server, monkeypatch):
    for name, milliseconds in endpoint._CHANNEL_OPTIONS.items():
        if name.endswith(("time_ms", "timeout_ms")):
            monkeypatch.setitem(endpoint._CHANNEL_OPTIONS, name, milliseconds // 10)
    with proxy_to(server.url) as (url, go_silent), WayraClient(url, timeout=15) as client:
        expected = client.perplexity("el sol de la casa")
        go_silent()
        assert client.perplexity("el sol de la casa") == pytest.approx(expected)
