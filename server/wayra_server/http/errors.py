"""Gives each failure its HTTP status and its JSON body. No other file chooses a status.

Every body has Wayra's `error`, `code`, `field` and `index`. The routes of other products add the
keys that their clients read, and use those products' statuses.

An error's `code` is a class attribute of every `WayraError`, and the status is looked up by it. TEI
is Hugging Face's text-embeddings-inference.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from enum import Enum, auto
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from wayra import AuthenticationError, InputError, ServerError, WayraError
from wayra.protocol.log import log

_MAX_MESSAGE_CHARACTERS = 2000
"""A message may quote a name that the caller sent, which can be of any length."""


class Dialect(Enum):
    """The product whose conventions a route follows."""

    WAYRA = auto()
    TEI = auto()
    COHERE = auto()
    TRITON = auto()


_DIALECT_OF_PATH = {
    **dict.fromkeys(["/", "/rerank", "/predict", "/info", "/health"], Dialect.TEI),
    **dict.fromkeys(["/v1/rerank", "/v2/rerank"], Dialect.COHERE),
}


def dialect_of(path: str) -> Dialect:
    """Return the product whose statuses and error bodies the route at this path uses."""
    if path in _DIALECT_OF_PATH:
        return _DIALECT_OF_PATH[path]
    return Dialect.TRITON if path == "/v2" or path.startswith("/v2/") else Dialect.WAYRA


class FieldError(InputError):
    """One field of the request's body can't be used. `field` is a path, such as `texts[3]`."""

    def __init__(self, field: str, reason: str, index: int | None = None) -> None:
        super().__init__(reason, index)
        self.field = field

    def __str__(self) -> str:
        return f"{self.field}: {self.reason}"


class EmptyFieldError(FieldError):
    """A required text or list is empty. text-embeddings-inference has a status for this."""

    code = "empty"


class MalformedBodyError(InputError):
    """The body is not JSON."""

    code = "malformed_json"


class BodyTooLargeError(InputError):
    """The body is past the limit."""

    code = "body_too_large"


class BodyTimeoutError(InputError):
    """The caller took too long to send the body."""

    code = "body_timeout"


class NoSuchModelError(ServerError):
    """The request's `model` is not served, or the route's task has no model at all."""

    code = "unknown_model"


class NoRouteError(InputError):
    """No route has this path."""

    code = "not_found"


class WrongMethodError(InputError):
    """The route does not take this HTTP method."""

    code = "method_not_allowed"


_STATUS_OF_CODE = {
    "malformed_json": 400,
    "unauthenticated": 401,
    "not_found": 404,
    "unknown_model": 404,
    "method_not_allowed": 405,
    "body_timeout": 408,
    "body_too_large": 413,
    "empty": 422,
    "invalid_input": 422,
    "unscorable": 422,
    "wrong_model": 422,
    "overloaded": 429,
    "restarting": 503,
    "unavailable": 503,
    "deadline_exceeded": 504,
}
"""Any other code is a 500."""
_STATUS_IN_DIALECT: dict[Dialect, dict[str, int]] = {
    Dialect.WAYRA: {},
    Dialect.TEI: {"empty": 400, "internal": 424, "unknown_model": 424, "wrong_model": 424},
    Dialect.COHERE: {"empty": 400, "invalid_input": 400, "wrong_model": 400},
    Dialect.TRITON: {"unauthenticated": 403},
}
_TEI_ERROR_TYPES = {424: "Backend", 429: "Overloaded", 503: "Unhealthy", 504: "Backend"}
_HEADERS_OF_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}
_MEANING_OF_STATUS = {
    400: "The body is not JSON. On other products' routes, also some bad input",
    401: "The token is missing or wrong",
    404: "The model is not served",
    413: "The body is past the limit",
    422: "A field can't be used",
    424: "On text-embeddings-inference's routes, the model is not served or can't do this",
    429: "A queue is full; try again",
    503: "The server is starting, stopping or restarting; try again",
    504: "The models did not answer in time",
}
_REASON_OF_CODE = {
    "overloaded": "the server is overloaded, and its queue is full; try again",
    "restarting": "the server is starting, stopping or restarting; try again",
    "unavailable": "the models do not answer, and may be restarting; try again",
    "deadline_exceeded": "the models did not answer in time",
}
"""What callers are told in place of the gRPC client's own message."""


@dataclass
class Error:
    """The body of every error."""

    error: str
    code: str
    field: str | None
    """The path of the request's field that is at fault, such as `texts[3]`, if one is."""
    index: int | None
    """The position of the item that is at fault, if one is."""


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Error, "description": meaning}
    for status, meaning in _MEANING_OF_STATUS.items()
}
"""The errors of every route, for the OpenAPI schema."""


def response_for(error: Exception, path: str) -> Response:
    """Make the answer to a request for `path` that has failed with this error."""
    failure = _as_wayra_error(error, path)
    dialect = dialect_of(path)
    status = (_STATUS_OF_CODE | _STATUS_IN_DIALECT[dialect]).get(failure.code, 500)
    message = str(failure)[:_MAX_MESSAGE_CHARACTERS]
    field = failure.field[:_MAX_MESSAGE_CHARACTERS] if isinstance(failure, FieldError) else None
    index = failure.index if isinstance(failure, InputError) else None
    body = asdict(Error(message, failure.code, field, index))
    if dialect is Dialect.TEI:
        is_empty = isinstance(failure, EmptyFieldError)
        body["error_type"] = "Empty" if is_empty else _TEI_ERROR_TYPES.get(status, "Validation")
    elif dialect is Dialect.COHERE:
        body["message"] = body["detail"] = message  # Cohere has the first key, and Jina the second
    headers = error.headers if isinstance(error, HTTPException) else None
    # Unlike msgspec, `json` can write a lone surrogate that the message quotes.
    return Response(
        json.dumps(body), status, headers or _HEADERS_OF_STATUS.get(status), "application/json"
    )


def wrong_token(was_given: bool) -> AuthenticationError:
    """Make the error for a request whose access token is wrong, or was not given."""
    problem = "the token is wrong" if was_given else "this server wants a token"
    return AuthenticationError(f"{problem}; send it as `Authorization: Bearer TOKEN`")


def without_address(error: Exception, address: str) -> Exception:
    """Restate an error of the service's own gRPC client, if it names the `address` of Triton.

    That address is internal, and the rest of such a message is advice for users of the client.
    """
    # These may quote what the caller sent, which could be anything.
    if not isinstance(error, WayraError) or isinstance(error, InputError | NoSuchModelError):
        return error
    if address not in str(error):
        return error
    if reason := _REASON_OF_CODE.get(error.code):
        return type(error)(reason)
    log.error(f"the HTTP service can't use Triton: {error}")
    return ServerError("the models can't be reached; see the server's log")


@contextmanager
def items_of(field: str) -> Iterator[None]:
    """Restate the client's error about one item of a call as an error about `field[index]`."""
    try:
        yield
    except InputError as error:
        if error.index is None or isinstance(error, FieldError):
            raise
        raise FieldError(f"{field}[{error.index}]", error.reason, error.index) from None


def _as_wayra_error(error: Exception, path: str) -> WayraError:
    """Turn FastAPI's errors, and unexpected ones, into a `WayraError`, which has a code."""
    if isinstance(error, WayraError):
        return error
    if isinstance(error, RequestValidationError):
        return _first_fault(error)
    if not isinstance(error, HTTPException):
        return ServerError(f"the HTTP service failed with {type(error).__name__}; see its log")
    if error.status_code == 404:
        return NoRouteError(f"there is no route {path}; /docs lists them")
    if error.status_code == 405:
        return WrongMethodError(f"{path} does not take this method; see /docs")
    return MalformedBodyError("the body is not JSON in UTF-8, or is nested too deeply")


def _first_fault(error: RequestValidationError) -> InputError:
    """Name the field to blame.

    A field that can have several types has a fault for each. The one that lies deepest in the body
    is about the type that the caller meant.
    """
    faults = error.errors()
    if faults[0]["type"] == "json_invalid":
        reason, position = faults[0]["ctx"]["error"], faults[0]["loc"][1]
        return MalformedBodyError(f"the body is not JSON: {reason} at character {position}")
    located = [(_path_in_body(fault, error.body), fault) for fault in faults]
    path = max((path for path, _ in located), key=len)
    if not path:
        return InputError("the body must be a JSON object")
    alternatives = [fault for its_path, fault in located if its_path == path]
    # A fault such as "too long" shows that the type was right.
    specific = [each for each in alternatives if not each["type"].endswith("_type")]
    reason = "; or ".join(dict.fromkeys(map(_reason, specific or alternatives)))
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    index = next((part for part in path if isinstance(part, int)), None)
    return FieldError(field.removeprefix("."), reason, index)


def _reason(fault: dict[str, Any]) -> str:
    if fault["type"] == "extra_forbidden":
        return "there is no such field"
    if fault["type"] == "string_unicode":
        return "the text is not valid Unicode: it has a lone surrogate"
    if fault["type"] in ("model_type", "model_attributes_type", "dict_type"):
        return "input should be an object"  # pydantic's message would name a Python class
    return str(fault["msg"][:1].lower() + fault["msg"][1:])


def _path_in_body(fault: dict[str, Any], value: Any) -> Sequence[str | int]:
    """Return the keys and indices of a fault's location, without pydantic's names for types."""
    location = fault["loc"][1:]
    path = []
    for part in location:
        is_key = isinstance(value, dict) and part in value
        if is_key or (isinstance(value, list) and isinstance(part, int)):
            path.append(part)
            value = value[part]
    if fault["type"] == "missing" and location:
        path.append(location[-1])
    return path
