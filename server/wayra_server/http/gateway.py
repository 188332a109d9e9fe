"""What every request goes through, whichever route answers it.

The gateway checks the token, reads the body within the limits, cancels the work if the caller hangs
up, turns any error into an answer, and records the time taken. It is a plain ASGI application, as
FastAPI's own kind of middleware would cost more than the rest of a small call.
"""

import asyncio
import hmac
import time
import traceback
from collections.abc import Collection
from functools import cache
from typing import Any

from prometheus_client import Histogram
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wayra import OverloadedError, WayraError
from wayra.protocol.access import TOKEN_KEY
from wayra.protocol.log import log
from wayra_server.http import errors, limits
from wayra_server.http.compression import inflated

DOCS_ASSETS = "/docs/assets"
TOKEN_HEADER = TOKEN_KEY.encode()

_OPEN_PATHS = ("/health", "/docs", "/openapi.json")
_HUNG_UP = 499
"""The status that the metrics give a request whose caller left, as nginx's logs do."""
_DURATION = Histogram(
    "wayra_http_request_duration_seconds",
    "Time from an HTTP request's headers to its answer",
    ["route", "status"],
    buckets=[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300],
)


class Gateway:
    """The application that a worker serves.

    Args:
        api: Answers Wayra's routes, whose `paths` are also their names in the metrics.
        triton: Answers Triton's own routes.
        token: What callers must send, if anything.
    """

    def __init__(
        self, api: ASGIApp, paths: Collection[str], triton: ASGIApp, token: str | None
    ) -> None:
        self._api = api
        self._paths = frozenset(paths)
        self._triton = triton
        self._token = token.encode() if token else None
        self._bytes_in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_at = time.perf_counter()
        path = scope["path"]
        is_tritons = errors.dialect_of(path) is errors.Dialect.TRITON
        status: int | None = None  # until an answer begins
        body = bytearray()

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            headers = dict(scope["headers"])
            is_trusted = self._check_token(scope, headers, is_tritons)
            await self._read_body(body, headers, receive, is_trusted)
            if is_tritons and is_trusted and self._token:
                headers[TOKEN_HEADER] = self._token  # Triton knows nothing of Bearer
            if not is_tritons:
                headers[b"content-type"] = b"application/json"  # `curl -d` calls its body a form
            scope["headers"] = list(headers.items())
            app = self._triton if is_tritons else self._api
            await _run_until_hang_up(app, scope, bytes(body), receive, send_and_note_status)
        except ClientDisconnect:
            pass
        except Exception as error:
            if not isinstance(error, WayraError):
                # Its message is neither sent nor logged, since it may have a caller's text.
                frames = "".join(traceback.format_tb(error.__traceback__))
                log.error(f"the HTTP service failed with {type(error).__name__}\n{frames}")
            if status is None:
                await errors.response_for(error, path)(scope, receive, send_and_note_status)
        finally:
            self._bytes_in_flight -= len(body)
            route = "triton" if is_tritons else path if path in self._paths else "other"
            _histogram(route, status or _HUNG_UP).observe(time.perf_counter() - started_at)

    def _check_token(self, scope: Scope, headers: dict[bytes, bytes], is_tritons: bool) -> bool:
        """Return whether the caller is trusted, or raise if it may not make this request at all.

        Every caller is trusted if the server has no token. A caller that is not trusted may only
        read the open pages, such as /health, and may send no body.
        """
        if self._token is None:
            return True
        scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
        bearer = credentials.strip() if scheme.lower() == b"bearer" else b""
        given = (bearer, headers.get(TOKEN_HEADER, b""))
        if any(hmac.compare_digest(token, self._token) for token in given):
            return True
        # Triton itself decides which of its pages need the token.
        path = scope["path"]
        is_open = is_tritons or path in _OPEN_PATHS or path.startswith(f"{DOCS_ASSETS}/")
        if is_open and scope["method"] in ("GET", "HEAD"):
            return False
        raise errors.wrong_token(was_given=any(given))

    async def _read_body(
        self, body: bytearray, headers: dict[bytes, bytes], receive: Receive, is_trusted: bool
    ) -> None:
        """Read the request's body into `body`, or raise if it is too large or too slow.

        A compressed body is inflated here, so that the limits count what it really holds. Its size
        is added to `_bytes_in_flight`, and `__call__` subtracts it when the request ends.
        """
        _check_size(int(headers.get(b"content-length", 0)), is_trusted)
        try:
            async with asyncio.timeout(limits.BODY_SECONDS):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    self._append(body, message["body"], is_trusted)
                    if not message["more_body"]:
                        break
        except TimeoutError:
            raise errors.BodyTimeoutError(
                f"the body did not arrive within {limits.BODY_SECONDS} s"
            ) from None
        encoding = headers.pop(b"content-encoding", b"identity").strip().lower()
        if body and encoding != b"identity":
            content = inflated(body, encoding, limits.BODY_BYTES + 1)
            self._bytes_in_flight -= len(body)
            body.clear()
            self._append(body, content, is_trusted)

    def _append(self, body: bytearray, more: bytes, is_trusted: bool) -> None:
        """Add bytes to a body, and raise if it or all the bodies together are then too large."""
        body += more
        self._bytes_in_flight += len(more)
        _check_size(len(body), is_trusted)
        if body and self._bytes_in_flight > limits.BYTES_IN_FLIGHT:
            raise OverloadedError("the server holds too many large requests")


async def _run_until_hang_up(
    app: ASGIApp, scope: Scope, body: bytes, receive: Receive, send: Send
) -> None:
    """Let the application answer, and cancel it, with its gRPC calls, if the caller leaves.

    A timeout does the cancelling. It has no deadline until the caller hangs up, and then expires at
    once. Unlike `Task.cancel`, that can't be mistaken for a cancellation by the server's own stop.
    """
    unread = [{"type": "http.request", "body": body, "more_body": False}]

    async def receive_body() -> Message:
        return unread.pop() if unread else await asyncio.Future()

    async def expire_at_hang_up(scope_of_work: asyncio.Timeout) -> None:
        await receive()  # after the body, the only message is that the connection is over
        scope_of_work.reschedule(0)

    try:
        async with asyncio.timeout(None) as scope_of_work:
            watcher = asyncio.create_task(expire_at_hang_up(scope_of_work))
            try:
                await app(scope, receive_body, send)
            finally:
                watcher.cancel()
    except TimeoutError:
        if not scope_of_work.expired():
            raise


def _check_size(size: int, is_trusted: bool) -> None:
    """Raise if the caller may not send a body of this many bytes."""
    if size and not is_trusted:
        raise errors.wrong_token(was_given=False)
    if size > limits.BODY_BYTES:
        raise errors.BodyTooLargeError(
            f"the body is past the limit of {limits.BODY_BYTES:,} bytes; send its items in "
            "several requests"
        )


@cache
def _histogram(route: str, status: int) -> Any:
    return _DURATION.labels(route, status)
