"""Puts together the application that a worker serves.

A *worker* is one process of the HTTP service. Its outer layer, the `Gateway`, checks each request's
token and size. It then hands Triton's own routes to Triton, and all others to a FastAPI
application. Those routes have texts scored through the `Backend`, which holds a gRPC client.
"""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from pydantic import TypeAdapter, ValidationError
from starlette.exceptions import HTTPException

from wayra import AsyncWayraClient, WayraError, __version__
from wayra_server.http import errors
from wayra_server.http.gateway import DOCS_ASSETS, Gateway
from wayra_server.http.passthrough import TritonPassthrough
from wayra_server.http.routes import cohere, health, hugging_face, native, tei
from wayra_server.http.routes.common import Backend, backend_of
from wayra_server.http.settings import Settings

_DESCRIPTION = """\
Perplexity, classifiers, reranking, NLI and grounding. A number that is not finite is `null`.
Triton's own routes are also served, under `/v2`.
"""


class _QuickRoute(APIRoute):
    """A route whose valid bodies go straight from pydantic's JSON parser to its function.

    FastAPI's general handling of parameters is a large part of a small call's time. It is still
    used for a body that is not valid, so that errors have their usual form.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Return the function that FastAPI calls for each request to this route.

        Only an endpoint whose parameters are exactly `body` and `request` gets the quick one.
        """
        usual_handler = super().get_route_handler()
        parameters = inspect.signature(self.endpoint).parameters
        if list(parameters) != ["body", "request"]:
            return usual_handler
        body_type = parameters["body"].annotation
        parser: TypeAdapter[Any] = TypeAdapter(body_type)

        async def handler(request: Request) -> Response:
            if request.scope["query_string"] and "model" in request.query_params:
                raise errors.FieldError("model", "give it in the body, and not in the URL")
            try:
                body = parser.validate_json(await request.body())
            except ValidationError:
                return await usual_handler(request)
            response: Response = await self.endpoint(body, request)
            return response

        return handler


def create_app(settings: Settings) -> Gateway:
    """Make the whole application. Nothing connects to Triton until the first request."""
    client = AsyncWayraClient(
        settings.grpc_url,
        token=settings.token,
        tls=settings.tls.trusted_copy if settings.tls else False,
        tls_name=settings.tls.certified_name if settings.tls else None,
        fail_fast=True,
    )
    api = _create_api(Backend(client))
    paths = [getattr(route, "path", "") for route in api.routes]
    return Gateway(api, paths, TritonPassthrough(settings.triton_http_url), settings.token)


def _create_api(backend: Backend) -> FastAPI:
    """Make the FastAPI application, with Wayra's routes and those that imitate other products."""
    # Unlike FastAPI's usual /docs, this one loads nothing from the internet.
    api = FastAPIOffline(
        title="Wayra",
        version=__version__,
        description=_DESCRIPTION,
        redoc_url=None,
        static_url=DOCS_ASSETS,
        redirect_slashes=False,
        responses=errors.RESPONSES,
        exception_handlers=dict.fromkeys(
            [WayraError, RequestValidationError, HTTPException, Exception], _answer_error
        ),
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    api.state.backend = backend
    api.router.route_class = _QuickRoute
    for module in (native, health, tei, cohere, hugging_face):
        module.register(api)
    _describe_token(api)
    return api


async def _answer_error(request: Request, error: Exception) -> Response:
    error = errors.without_address(error, backend_of(request).client.url)
    return errors.response_for(error, request.scope["path"])


def _describe_token(api: FastAPI) -> None:
    """Add the token, which the gateway checks, to the OpenAPI schema when that is first made."""
    generate = api.openapi

    def with_token() -> dict[str, Any]:
        schema = generate()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}, {}]  # a server need not have one
        return schema

    api.openapi = with_token  # type: ignore[method-assign]
