"""What the sync and the async client have in common."""

import os
import threading
from collections.abc import Sequence
from typing import Any, Self

from wayra._local import LocalServer
from wayra.transport import wire
from wayra.transport.session import Session


class BaseClient:
    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        tls: bool | str | os.PathLike[str] = False,
        timeout: float | None = None,
        concurrency: int | None = None,
    ) -> None:
        """Nothing connects until the first call.

        Args:
            url: `host:port`, or several for replicas. Default: `$WAYRA_URL`, else localhost:8001.
            token: The server's token. Default: `$WAYRA_TOKEN`.
            tls: True to use TLS with the usual authorities, or the path of a certificate to trust.
            timeout: Seconds for each request of a call, retries included. Default: 300, and
                proportionally more for a text that is larger than a usual request.
            concurrency: Requests that one call keeps in flight. Default: by the server's engine.
        """
        self.__setstate__(Session(url, token, tls, timeout, concurrency))

    def __getstate__(self) -> Session:
        return self._session

    def __setstate__(self, session: Session) -> None:
        self._session = session
        self._server: LocalServer | None = None
        self._channels: dict[object, tuple[Any, Any]] = {}
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    @property
    def url(self) -> str:
        """The server's address; those of replicas are joined by commas."""
        return str(self._session.endpoint)

    @classmethod
    def _owning(cls, server: LocalServer, timeout: float | None = None) -> Self:
        client = cls(server.url, token=server.token, timeout=timeout)
        client._server = server
        return client

    def _method(self, api: Any, owner: object) -> Any:
        """The RPC, on a channel of `owner`'s: channels can't cross processes or event loops."""
        if (found := self._channels.get(owner)) is None:
            with self._lock:
                if (found := self._channels.get(owner)) is None:
                    channel = self._session.endpoint.open(api)
                    found = self._channels[owner] = channel, wire.infer_method(channel)
        return found[1]
