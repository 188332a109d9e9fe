"""One process of the HTTP service: `python -m wayra_server.http.worker SOCKET_DESCRIPTOR`.

It reads its `Settings` from the first line of standard input, and ends as soon as that pipe closes,
which happens however `wayra serve` ends. Once it takes requests, it writes a byte to standard
output every second, to show that its event loop is turning.
"""

import gc
import os
import socket
import sys
import threading

import msgspec

from wayra_server.http.settings import Settings

_KEEP_ALIVE_SECONDS = 75
"""Longer than load balancers keep an idle connection, so that none sends on one that is closing."""


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    settings = msgspec.json.decode(sys.stdin.buffer.readline(), type=Settings)
    threading.Thread(target=_end_with_launcher, daemon=True).start()

    # The garbage collector is kept away from the libraries, which makes the start and calls faster.
    gc.disable()
    import uvicorn

    from wayra_server.http.app import create_app

    config = uvicorn.Config(
        create_app(settings),
        loop="uvloop",
        http="httptools",
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        callback_notify=_beat,
        timeout_notify=0,
        ssl_certfile=settings.tls.certificate if settings.tls else None,
        ssl_keyfile=settings.tls.key if settings.tls else None,
    )
    gc.freeze()
    gc.enable()
    uvicorn.Server(config).run([listener])


async def _beat() -> None:
    """Write the byte that shows that this worker is alive. uvicorn calls this every second."""
    os.write(sys.stdout.fileno(), b".")


def _end_with_launcher() -> None:
    """Wait until standard input closes, which shows that `wayra serve` has ended, and exit."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
