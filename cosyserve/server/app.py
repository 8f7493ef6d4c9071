"""The routes, and the layers around them."""

from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from cosyserve.errors import CosyserveError
from cosyserve.server.access import KeyCheck, OriginCheck
from cosyserve.server.backend import Backend
from cosyserve.server.errors import ErrorBody, handle_error
from cosyserve.server.limits import BodyLimit, ReaderLimit
from cosyserve.server.page import page_routes
from cosyserve.server.record import Recorder
from cosyserve.server.routes.admin import admin_routes
from cosyserve.server.routes.cosyvoice import cosyvoice_routes
from cosyserve.server.routes.deepgram import deepgram_routes
from cosyserve.server.routes.metrics import metrics_routes
from cosyserve.server.routes.speech import speech_routes
from cosyserve.server.routes.status import status_routes
from cosyserve.server.routes.voices import voice_routes
from cosyserve.server.settings import ServerSettings

ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": ErrorBody}, "5XX": {"model": ErrorBody}}
EXPOSED_HEADERS = ("x-request-id", "retry-after", "x-should-retry")


def create_app(engine: Backend, settings: ServerSettings | None = None) -> FastAPI:
    """The admin routes exist only with an admin key, and take no other."""
    settings = settings or ServerSettings()
    admin = admin_routes(engine) if settings.admin_key else APIRouter()
    cors: dict[str, Any] = {"allow_methods": ["*"], "allow_headers": ["*"], "expose_headers": EXPOSED_HEADERS}
    layers = [  # outermost first
        Middleware(Recorder),
        Middleware(ReaderLimit, settings.stall_timeout),
        Middleware(OriginCheck, settings),
        Middleware(CORSMiddleware, allow_origins=settings.allow_origins, **cors),  # a preflight carries no key
        Middleware(KeyCheck, settings, admin.routes),
        Middleware(BodyLimit, settings.stall_timeout),
    ]
    app = FastAPI(title="cosyserve", redoc_url=None, middleware=layers, responses=ERRORS)
    for kind in (CosyserveError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, handle_error)
    for routes in (speech_routes, voice_routes, status_routes, metrics_routes, cosyvoice_routes):
        app.include_router(routes(engine))
    app.include_router(deepgram_routes(engine, settings))
    app.include_router(page_routes())
    app.include_router(admin)
    if settings.api_key or settings.admin_key:  # gives /docs its Authorize button
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}]
    return app
