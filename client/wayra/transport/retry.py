"""Deciding whether a failed request is sent again, and after how long.

The decisions are written as an exchange: a generator that yields each `Attempt` to make, is sent
that attempt's outcome (a response or a `grpc.RpcError`), and returns its result. An exchange does
no I/O itself, so the blocking and the asyncio transport drive the same code.

This module only sends a request again as it was. `Session.score` sends a changed one, without the
items that were refused or by another route, and `Session.handshake` waits out a restart.
"""

import random
import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from wayra.protocol import request_ids
from wayra.protocol.errors import DeadlineError, OverloadedError, UnavailableError, WayraError
from wayra.transport import failures, wire
from wayra.transport.endpoint import Endpoint

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
_INTERNAL_ERROR_RETRIES = 3
_GRPC_WORD_FOR_CONNECTING = "connect"
"""Only the text of gRPC's timeout tells whether the time ran out before there was a connection."""


@dataclass(slots=True)
class Attempt:
    """A request to send after `pause` seconds, and to give `timeout` seconds."""

    request: wire.Request
    timeout: float
    pause: float = 0.0


@dataclass(slots=True)
class Done(Generic[T]):
    """The result of an exchange that needs no more attempts."""

    value: T


Exchange: TypeAlias = Generator[Attempt, Any, T]


def advance(exchange: Exchange[T], outcome: Any = None) -> Attempt | Done[T]:
    """Give an exchange the outcome of its last attempt, and return what it wants next."""
    try:
        return exchange.send(outcome)
    except StopIteration as stop:
        return Done(stop.value)


def deliver(
    request: wire.Request,
    endpoint: Endpoint,
    timeout: float,
    connect_timeout: float,
    has_answered: bool = False,
    retry_overload: bool = True,
) -> Exchange[wire.Response]:
    """Send a request until it is answered, with a growing pause, or raise its last error.

    An absent or overloaded server is tried until time runs out, and an internal error three more
    times. Any other error is raised at once.

    Args:
        timeout: The seconds for all attempts together.
        connect_timeout: The seconds for which the server may stay absent. With 0, an internal error
            is not retried either, as the launcher's probes must see every failure.
        has_answered: Whether this server has answered before, so that its address is not in doubt.
        retry_overload: Whether to wait for room in a full queue.
    """
    deadline = time.monotonic() + timeout
    request.id = request_ids.new(endpoint.id_prefix)
    outcome = yield Attempt(request, timeout)
    if time.monotonic() > deadline:
        # The caller of an `iter_*` method may ask for a result long after its attempt has ended.
        # That wait is not the server's fault, so any retry gets the whole timeout.
        deadline = time.monotonic() + timeout

    retries_left = _INTERNAL_ERROR_RETRIES if connect_timeout else 0
    backoff = _FIRST_PAUSE_SECONDS
    attempt_timeout = timeout
    absent_since = None
    earlier_error = None
    while error := failures.error_of(request, outcome, endpoint, timeout, has_answered):
        if earlier_error and _hides_the_cause(error, outcome, attempt_timeout / timeout):
            error = earlier_error
        if isinstance(error, OverloadedError) and not retry_overload:
            raise error
        if not isinstance(error, UnavailableError | OverloadedError):
            if not (retries_left and failures.may_be_transient(error, outcome)):
                raise error
            retries_left -= 1

        now = time.monotonic()
        if isinstance(error, UnavailableError):
            absent_since = absent_since or now
            give_up_at = min(deadline, absent_since + connect_timeout)
        else:
            absent_since = None
            give_up_at = deadline
        pause = backoff * random.uniform(0.5, 1.0)
        if now + pause + _FIRST_PAUSE_SECONDS >= give_up_at:
            raise error

        backoff = min(2 * backoff, _LONGEST_PAUSE_SECONDS)
        earlier_error = error
        attempt_timeout = deadline - now - pause
        request.id = request_ids.new(endpoint.id_prefix)
        outcome = yield Attempt(request, attempt_timeout, pause)
    return outcome


def _hides_the_cause(error: WayraError, outcome: Any, share_of_timeout: float) -> bool:
    """Whether a retry's error is a timeout that says less than the failure before it.

    That is so if the earlier attempts had used most of the time, or if this one never connected.
    """
    if not isinstance(error, DeadlineError):
        return False
    return share_of_timeout < 0.5 or _GRPC_WORD_FOR_CONNECTING in (outcome.details() or "")
