"""Swagger UI at `/docs`, from an installed package, so that it works with no internet."""

from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse

SCRIPT, STYLE = "swagger-ui-bundle.js", "swagger-ui.css"
MEDIA_TYPES = {SCRIPT: "text/javascript", STYLE: "text/css"}


def routes() -> APIRouter:
    router, folder = APIRouter(include_in_schema=False), files("fastapi_offline") / "static"

    @router.api_route("/docs", methods=["GET", "HEAD"])
    async def docs() -> Response:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="cosyserve's API",
            swagger_js_url=f"static/docs/{SCRIPT}",
            swagger_css_url=f"static/docs/{STYLE}",
            swagger_favicon_url="static/icon.svg",
            swagger_ui_parameters={"validatorUrl": None},  # or it may send our address to swagger.io
        )

    @router.api_route("/static/docs/{name}", methods=["GET", "HEAD"])
    async def static(name: str) -> Response:
        if name not in MEDIA_TYPES:
            raise HTTPException(404)
        return FileResponse(str(folder / name), media_type=MEDIA_TYPES[name])

    return router
