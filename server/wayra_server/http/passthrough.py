"""Passes Triton's own `/v2` routes to its private HTTP port.

Requests and answers go through unchanged, except that Triton writes a number which is not finite as
a bare `NaN` or `Infinity`. That is not JSON, so it becomes `null`.
"""

import re
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from wayra import UnavailableError
from wayra.protocol.access import TOKEN_KEY

_JSON_LENGTH = "inference-header-content-length"
"""A body that has binary tensors begins with JSON, and this header gives the length of that."""
# Accept-Encoding is not passed on, since a compressed answer could not be mended.
_REQUEST_HEADERS = ("content-type", _JSON_LENGTH, TOKEN_KEY)
_STRING_OR_NOT_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+")|-?(?:NaN|Infinity)')


class TritonPassthrough:
    """An ASGI application that has Triton, at `url`, answer each request."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._session: Any = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Many servers are never asked for these routes, so no start waits for this import.
        import aiohttp

        if self._session is None:
            # Triton's queues decide how many requests may wait, and callers decide for how long.
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
            )
        request = Request(scope, receive)
        headers = {key: value for key, value in request.headers.items() if key in _REQUEST_HEADERS}
        try:
            async with self._session.request(
                request.method,
                self._url + scope["raw_path"].decode("latin-1"),
                data=await request.body() or None,
                headers=headers,
                skip_auto_headers=["Accept-Encoding", "Content-Type"],
                allow_redirects=False,
            ) as answer:
                body = await answer.read()
        except aiohttp.ClientError:
            raise UnavailableError("Triton does not answer; it is starting or restarting") from None

        json_length = int(answer.headers.get(_JSON_LENGTH, len(body)))
        json_part = strict_json(body[:json_length])
        response = Response(json_part + body[json_length:], answer.status)
        if "content-type" in answer.headers:
            response.headers["content-type"] = answer.headers["content-type"]
        if _JSON_LENGTH in answer.headers:
            response.headers[_JSON_LENGTH] = str(len(json_part))
        await response(scope, receive, send)


def strict_json(text: bytes) -> bytes:
    """Replace each number that is not finite with null, and leave the strings as they are."""
    if b"NaN" not in text and b"Infinity" not in text:
        return text
    return _STRING_OR_NOT_FINITE.sub(lambda match: match[1] or b"null", text)
