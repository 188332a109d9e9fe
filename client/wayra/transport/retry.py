"""What a failed call means, and whether it is tried again.

An exchange is a generator that yields attempts and is sent each one's outcome. It does no I/O, so
the sync and the async client drive the same code.
"""

import random
import re
import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import grpc

from wayra.protocol import request_ids
from wayra.protocol.constants import NOT_FINITE, STAGE_DOWN
from wayra.protocol.errors import (
    AuthenticationError,
    DeadlineError,
    InputError,
    OverloadedError,
    ServerError,
    UnavailableError,
    WayraError,
)
from wayra.transport import wire
from wayra.transport.endpoint import Endpoint

T = TypeVar("T")

NO_SUCH_MODEL = "unknown model"
RESTARTING = "is stopping or restarting"

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_DOUBTS = 3
"""Further tries after an internal error, of which a stage that is out of step gives many kinds."""
# Triton reports a dying stage or a shutdown under several status codes.
_RESTARTING = re.compile(
    "not healthy|unhealthy|health mutex|Stub process|Server is (stopping|exiting)|Server not ready"
    f"|no available versions|is not at ready state|{STAGE_DOWN}"
)
# A stage that is out of step gives broken tensors. This client sends none of those that pass
# between stages, so it is not to blame when Triton, or the next stage, refuses one.
_BROKEN_TENSOR = re.compile(
    r"model '[\w-]+_(tokenize|forward|reduce)'|^(\w+_ids|the inputs) must|^picks and layout"
    "|unexpected deadlock"
)
_UNKNOWN_OUTPUT = re.compile("unexpected inference output '(.*)' for model", re.DOTALL)


@dataclass(slots=True)
class Attempt:
    request: wire.Request
    timeout: float
    pause: float = 0.0


@dataclass(slots=True)
class Done(Generic[T]):
    value: T


Exchange: TypeAlias = Generator[Attempt, Any, T]


def advance(exchange: Exchange[T], outcome: Any = None) -> Attempt | Done[T]:
    """Give an exchange the response or `grpc.RpcError` of its last attempt."""
    try:
        return exchange.send(outcome)
    except StopIteration as stop:
        return Done(stop.value)


def deliver(
    request: wire.Request, endpoint: Endpoint, timeout: float, patience: float, met: bool = False
) -> Exchange[wire.Response]:
    """Get a response within `timeout` seconds, bearing an absent server for `patience` of them.

    `met` is whether the server has answered before, so that its address is not in doubt.
    """
    deadline = time.monotonic() + timeout
    request.id = request_ids.new(endpoint.id_prefix)
    outcome = yield Attempt(request, timeout)
    if time.monotonic() > deadline:
        # The reader of a lazy call was away when this failed; that was not the server's time.
        deadline = time.monotonic() + timeout
    pause, absent_since, earlier, allowed = _FIRST_PAUSE, None, None, timeout
    doubts = _DOUBTS if patience else 0  # the launcher's probe must see every failure
    while error := _fault(request, outcome, endpoint, timeout, met):
        if isinstance(error, DeadlineError) and earlier:
            # Blame the earlier failures if they took most of the time, or connecting did.
            cut_short = allowed < timeout / 2 or "connect" in (outcome.details() or "")
            error = earlier if cut_short else error
        if not isinstance(error, UnavailableError | OverloadedError):
            if not (doubts and _may_pass(error, outcome)):
                raise error
            doubts -= 1
        now = time.monotonic()
        absent_since = (absent_since or now) if isinstance(error, UnavailableError) else None
        give_up = min(deadline, absent_since + patience) if absent_since else deadline
        wait = pause * random.uniform(0.5, 1.0)
        if now + wait + _FIRST_PAUSE >= give_up:
            raise error
        pause, earlier, allowed = min(2 * pause, _LONGEST_PAUSE), error, deadline - now - wait
        request.id = request_ids.new(endpoint.id_prefix)
        outcome = yield Attempt(request, allowed, wait)
    return outcome


def _may_pass(error: WayraError, failure: Any) -> bool:
    internal = failure.code() in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN)
    return internal and NO_SUCH_MODEL not in str(error) and NOT_FINITE not in str(error)


def _fault(
    request: Any, outcome: Any, endpoint: Endpoint, timeout: float, met: bool
) -> WayraError | None:
    if not isinstance(outcome, grpc.RpcError):
        if wire.answers(request, outcome):
            return None
    elif not request_ids.names_another(outcome.details() or "", request.id):
        unknown = _UNKNOWN_OUTPUT.search(outcome.details() or "")
        if not unknown or unknown[1] in (each.name for each in request.outputs):
            return _translate(outcome, endpoint, timeout, met)
    return UnavailableError(f"{endpoint} answers other requests than those asked; restart it")


def _translate(failure: Any, endpoint: Endpoint, timeout: float, met: bool) -> WayraError:
    code = failure.code()
    message = re.sub(
        r"^(in ensemble '[\w-]+', |\[request id: [^]]*\] )+", "", failure.details() or ""
    )
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return DeadlineError(
            f"{endpoint} did not answer within {timeout:g} s; allow more with timeout="
        )
    refused = code == grpc.StatusCode.INVALID_ARGUMENT
    if refused and (blamed := re.match(r"index (\d+): (.*)", message, re.DOTALL)):
        return InputError(blamed[2], int(blamed[1]))  # first, since it may quote a caller's text
    if _BROKEN_TENSOR.search(message):
        return UnavailableError(f"{endpoint} has a stage out of step ({message}); restart it")
    if "protocol is restricted" in message:
        problem = "refused the token" if endpoint.token else "wants a token"
        return AuthenticationError(f"{endpoint} {problem}; set token= or $WAYRA_TOKEN")
    if "maximum queue size" in message:
        return OverloadedError(f"{endpoint} is overloaded: its queue stayed full")
    if _RESTARTING.search(message) or code == grpc.StatusCode.CANCELLED:
        return UnavailableError(f"{endpoint} {RESTARTING} ({message})")
    if refused:
        return InputError(message)
    if NO_SUCH_MODEL in message:
        return ServerError(f"{endpoint} is a Triton server without Wayra's models ({message})")
    if code == grpc.StatusCode.UNAVAILABLE:
        return UnavailableError(_nobody_there(endpoint, message, met))
    return ServerError(message)


def _nobody_there(endpoint: Endpoint, detail: str, met: bool) -> str:
    cause = detail.rpartition("error: ")[2]
    if met:
        return f"the server at {endpoint} has stopped answering ({cause})"
    return (
        f"no Wayra server answers at {endpoint}; start one with `wayra serve` or use "
        "WayraClient.local(), or check that this is its gRPC port and that tls= matches it "
        f"({cause})"
    )
