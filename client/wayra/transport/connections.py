"""The connections that one process or event loop has to a server, and which one a request takes.

One name may stand for several replicas, through DNS or through a load balancer that deals out TCP
connections, as a Kubernetes Service does. Either way a connection leads to one replica, chosen at
random. So the batches of a large call go over several connections, each answer says which replica
gave it, and the next batch goes to the replica that has the fewest in flight.

`wayra serve` retires every connection after a short time. gRPC then looks the name up and connects
again, which is how a running call comes upon a replica that was added after it began.

All other requests share one channel, on which gRPC takes turns among the addresses that it knows.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from wayra.protocol.errors import OverloadedError, UnavailableError
from wayra.transport import failures, wire
from wayra.transport.endpoint import Endpoint
from wayra.transport.retry import Attempt

_CONNECTIONS_PER_REPLICA = 8
"""With this many for each replica that is known, chance seldom leaves a replica without any."""
_MAX_CONNECTIONS = 128
_RECHECK_SECONDS = 2.0
_AVOID_SECONDS = 3.0
"""How long a replica is passed over after it refused work, since it would then look the idlest.

This outlasts the longest pause before a retry.
"""


@dataclass(eq=False, slots=True)
class Connection:
    """A gRPC channel, and what is known of the replica at its other end."""

    channel: Any
    infer: Any
    """The channel's `ModelInfer` method."""
    replica: Hashable
    """The id in its last answer. Until there is one, it counts as a replica of its own."""
    in_flight: int = 0
    used_at: float = -math.inf
    avoid_until: float = -math.inf


class Connections:
    """Opens channels with `grpc` or `grpc.aio` as they are needed. Threads may share it."""

    def __init__(self, endpoint: Endpoint, api: Any) -> None:
        self._endpoint = endpoint
        self._api = api
        self._shared = self._open(to_one_replica=False)
        self._for_batches: list[Connection] = []
        self._lock = threading.Lock()

    def channels(self) -> list[Any]:
        """List the channels that have been opened, for their owner to close."""
        return [connection.channel for connection in (self._shared, *self._for_batches)]

    def replica_count(self) -> int:
        """Count the replicas that are taking work. There is at least one for each given address."""
        now = time.monotonic()
        answering = {
            connection.replica
            for connection in self._for_batches
            if isinstance(connection.replica, bytes) and connection.avoid_until < now
        }
        return max(len(answering), len(self._endpoint.addresses))

    def take(self, attempt: Attempt) -> Connection:
        """Choose the connection for an attempt. Call `give_back` when the attempt has ended."""
        if not wire.asks_for_replica(attempt.request):
            return self._shared
        with self._lock:
            wanted = min(_CONNECTIONS_PER_REPLICA * self.replica_count(), _MAX_CONNECTIONS)
            if len(self._for_batches) < wanted:
                self._for_batches.append(self._open(to_one_replica=True))
            load: Counter[Hashable] = Counter()
            for connection in self._for_batches:
                load[connection.replica] += connection.in_flight
            now = time.monotonic()

            def preference(connection: Connection) -> tuple[bool, int, float]:
                # A replica's first connection takes most of its work, which costs gRPC the least.
                # The others take one batch now and then, since they may lead somewhere new by now.
                last_use = min(connection.used_at, now - _RECHECK_SECONDS)
                return connection.avoid_until > now, load[connection.replica], last_use

            chosen = min(self._for_batches, key=preference)
            chosen.in_flight += 1
            chosen.used_at = now
            return chosen

    def give_back(self, connection: Connection, attempt: Attempt, outcome: Any) -> None:
        """Learn from an attempt's outcome: a response, a `grpc.RpcError`, or None if cancelled."""
        if connection is self._shared:
            return
        with self._lock:
            connection.in_flight -= 1
            if outcome is None:
                return
            error = failures.error_of(
                attempt.request, outcome, self._endpoint, attempt.timeout, has_answered=True
            )
            if error is None:
                connection.replica = wire.replica_of(outcome)
            elif isinstance(error, UnavailableError | OverloadedError):
                for other in self._for_batches:
                    if other.replica == connection.replica:
                        other.avoid_until = time.monotonic() + _AVOID_SECONDS

    def _open(self, to_one_replica: bool) -> Connection:
        channel = self._endpoint.open(self._api, to_one_replica)
        return Connection(channel, wire.infer_method(channel), replica=object())
