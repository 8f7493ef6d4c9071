"""The routes, and the layers around them."""

from functools import partial
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import WebSocketRoute
from starlette.types import Receive, Scope, Send

from cosyserve.engine.interface import BaseEngine
from cosyserve.errors import CosyserveError
from cosyserve.server.access import check_origin
from cosyserve.server.protocols import cosyvoice, deepgram, elevenlabs, openai, realtime, sglang
from cosyserve.server.routes import conversion, docs, metrics, page, rollouts, status, voices
from cosyserve.server.settings import ServerSettings
from cosyserve.server.web.errors import ErrorBody, Refusal, handle_error
from cosyserve.server.web.layers import BodyLimit, Check, Linger, Recorder, Unavailable, key_check

PROTOCOLS = (openai, realtime, deepgram, elevenlabs, cosyvoice)
ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": ErrorBody}, "5XX": {"model": ErrorBody}}
EXPOSED_HEADERS = (
    *("x-request-id", "retry-after", "x-should-retry"),
    *("x-seed", "x-skipped-text", "x-ignored-fields", "x-finish-reason"),
)


async def _not_found(sockets: list[str], scope: Scope, _receive: Receive, _send: Send) -> None:
    """Starlette would refuse a WebSocket with a bare 403."""
    is_socket = scope["type"] == "websocket"
    raise Refusal(404, f"No WebSocket has this path. Use {' or '.join(sockets)}." if is_socket else "Not Found")


def create_app(engine: BaseEngine, settings: ServerSettings) -> FastAPI:
    """The admin routes exist only with an admin key, and take no other, or where the operator has opened them."""
    admin_router = sglang.admin_routes(engine) if settings.admin_key or settings.open_admin else APIRouter()
    routers = [
        *(protocol.routes(engine, settings) for protocol in PROTOCOLS),
        *(ours.routes(engine) for ours in (conversion, rollouts, voices, status, metrics)),
        page.routes(),
        docs.routes(),
        admin_router,
    ]
    finders = [protocol.find_key for protocol in PROTOCOLS if hasattr(protocol, "find_key")]
    sockets = [route for router in routers for route in router.routes if isinstance(route, WebSocketRoute)]
    late_key = [route for route in sockets if route.path in elevenlabs.SOCKETS]
    cors: dict[str, Any] = {"allow_methods": ["*"], "allow_headers": ["*"], "expose_headers": EXPOSED_HEADERS}
    layers = [  # outermost first; inside them, a route that makes work is admitted by web/admission.py
        Middleware(Recorder, settings),
        Middleware(Linger),
        Middleware(Check, lambda asking: check_origin(settings, asking.headers, asking.scope["type"] == "websocket")),
        Middleware(CORSMiddleware, allow_origins=settings.allow_origins, **cors),  # a preflight carries no key
        Middleware(Unavailable),
        Middleware(Check, key_check(settings, admin_router.routes, finders, late_key)),
        Middleware(BodyLimit, settings, [route for router in routers for route in router.routes]),
    ]
    app = FastAPI(title="cosyserve", docs_url=None, redoc_url=None, middleware=layers, responses=ERRORS)
    app.state.engine = engine
    for kind in (CosyserveError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, handle_error)
    for router in routers:
        app.include_router(router)
    app.router.default = partial(_not_found, [route.path for route in sockets])
    if settings.api_key or settings.admin_key:  # gives /docs its Authorize button
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}]
    return app
