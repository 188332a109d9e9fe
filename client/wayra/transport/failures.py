"""Turning a failed gRPC call into the Wayra error that says what happened.

An error from one of Wayra's stages carries a code. Triton's own errors have only a status and a
message, and the status is often misleading, so those are told apart by Triton's phrases below.

Triton is the inference server, and a stage is one of Wayra's steps within it, such as tokenizing. A
stage that has stalled can get out of step, and hand each request the answer to an earlier one.
"""

import re
from typing import Any

import grpc

from wayra.protocol import error_codes, request_ids
from wayra.protocol.errors import (
    AuthenticationError,
    DeadlineError,
    InputError,
    NotFiniteError,
    OverloadedError,
    RestartingError,
    ServerError,
    StageInputError,
    UnavailableError,
    UnknownModelError,
    WayraError,
)
from wayra.transport import wire
from wayra.transport.endpoint import Endpoint

_TRITON_PREFIXES = re.compile(r"^(in ensemble '[\w-]+', |\[request id: [^]]*\] )+")
_TRITON_RESTARTING = re.compile(
    "not healthy|unhealthy|health mutex|Stub process|Server is (stopping|exiting)|Server not ready"
    "|no available versions|is not at ready state"
)
# A stage that is out of step gives broken tensors. This client sends none of the tensors that pass
# between stages, so it is not to blame when Triton refuses one.
_TRITON_BROKEN_TENSOR = re.compile(r"model '[\w-]+_(tokenize|forward|reduce)'|unexpected deadlock")
_TRITON_UNEXPECTED_OUTPUT = re.compile("unexpected inference output '(.*)' for model", re.DOTALL)
_TRITON_WANTS_TOKEN = "protocol is restricted"
_TRITON_QUEUE_FULL = "maximum queue size"
_TRITON_UNKNOWN_MODEL = "unknown model"


def error_of(
    request: wire.Request, outcome: Any, endpoint: Endpoint, timeout: float, has_answered: bool
) -> WayraError | None:
    """Return the error that an attempt's outcome means, or None if it is the request's answer.

    Args:
        outcome: A response, or a `grpc.RpcError`.
        timeout: The seconds that the request was allowed, for the message.
        has_answered: Whether this server has answered before, so that its address is not in doubt.
    """
    if isinstance(outcome, grpc.RpcError):
        if not _is_about_another_request(request, outcome.details() or ""):
            return _translate(outcome, endpoint, timeout, has_answered)
    elif wire.answers(request, outcome):
        return None
    return UnavailableError(f"{endpoint} answers other requests than those asked; restart it")


def may_be_transient(error: WayraError, failure: Any) -> bool:
    """Return whether this is an internal error, of the many kinds that a stalled stage causes."""
    is_internal = failure.code() in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN)
    return is_internal and not isinstance(error, UnknownModelError | NotFiniteError)


def _is_about_another_request(request: wire.Request, message: str) -> bool:
    """Return whether an error names another request's id, or an output that was not asked for."""
    if request_ids.names_another(message, request.id):
        return True
    unexpected = _TRITON_UNEXPECTED_OUTPUT.search(message)
    if unexpected is None:
        return False
    return all(output.name != unexpected[1] for output in request.outputs)


def _translate(failure: Any, endpoint: Endpoint, timeout: float, has_answered: bool) -> WayraError:
    """Choose the error for a failed call, from its status, its code and Triton's phrases."""
    status = failure.code()
    if status == grpc.StatusCode.DEADLINE_EXCEEDED:
        return DeadlineError(
            f"{endpoint} did not answer within {timeout:g} s; allow more with timeout="
        )
    message = _TRITON_PREFIXES.sub("", failure.details() or "")
    coded = error_codes.decode(message)
    if isinstance(coded, InputError | NotFiniteError) and not isinstance(coded, StageInputError):
        return coded  # before any phrase is looked for, since it may quote a caller's text
    if coded is not None:
        message = str(coded)  # an internal error may pass on one of Triton's

    if isinstance(coded, StageInputError) or _TRITON_BROKEN_TENSOR.search(message):
        return UnavailableError(f"{endpoint} has a stage out of step ({message}); restart it")
    if _TRITON_WANTS_TOKEN in message:
        problem = "refused the token" if endpoint.token else "wants a token"
        return AuthenticationError(
            f"{endpoint} {problem}; set token= or $WAYRA_TOKEN, or give a command --token-file"
        )
    if isinstance(coded, OverloadedError) or _TRITON_QUEUE_FULL in message:
        return OverloadedError(f"{endpoint} is overloaded: its queue stayed full")
    if (
        isinstance(coded, RestartingError)
        or _TRITON_RESTARTING.search(message)
        or status == grpc.StatusCode.CANCELLED
    ):
        return RestartingError(f"{endpoint} is stopping or restarting ({message})")
    if status == grpc.StatusCode.INVALID_ARGUMENT:
        return InputError(message)
    if _TRITON_UNKNOWN_MODEL in message:
        return UnknownModelError(
            f"{endpoint} is a Triton server without Wayra's models ({message})"
        )
    if status == grpc.StatusCode.UNAVAILABLE:
        return _no_server(endpoint, message, has_answered)
    return ServerError(message)


def _no_server(endpoint: Endpoint, message: str, has_answered: bool) -> UnavailableError:
    cause = message.rpartition("error: ")[2]
    if has_answered:
        return UnavailableError(f"the server at {endpoint} has stopped answering ({cause})")
    # gRPC gives the cause for only one of a host's addresses, so it may not be the real one.
    if endpoint.tls:
        advice = (
            "check that this is its gRPC port, that it serves TLS, and that its certificate names "
            "this host and is trusted; name one to trust with --tls-ca, or with tls= in Python"
        )
    else:
        advice = (
            "start one with `wayra serve` or use WayraClient.in_process(), or check that this is "
            "its gRPC port; if it serves TLS, add --tls, or tls= in Python"
        )
    return UnavailableError(f"no Wayra server answers at {endpoint} ({cause}); {advice}")
