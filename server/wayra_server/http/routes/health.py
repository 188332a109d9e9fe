"""`/health`, which tells a load balancer whether this server can score. It needs no token."""

import asyncio
from typing import Literal

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from wayra import UnavailableError, WayraError
from wayra_server.http.routes.common import answer, backend_of

_HEALTH_TIMEOUT_SECONDS = 5.0


def register(api: FastAPI) -> None:
    api.get("/health", response_model=Health, tags=["Wayra"])(health)


class Health(BaseModel):
    status: Literal["ok"]


async def health(request: Request) -> Response:
    """Answer 200 only if the self-check has passed, every stage is up, and no stop has begun."""
    try:
        async with asyncio.timeout(_HEALTH_TIMEOUT_SECONDS):
            await backend_of(request).client.info()
    except (WayraError, TimeoutError):
        # The cause is left out, because this route needs no token.
        raise UnavailableError("unhealthy") from None
    return answer({"status": "ok"})
