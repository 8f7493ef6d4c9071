"""The page at `/`: plain files that call the same routes as any other client."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; media-src blob:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # an upgrade never mixes old scripts with new
}


def routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    contents = {
        file.name: (file.read_bytes(), media_type)
        for file in (files("cosyserve.server") / "static").iterdir()
        if (media_type := MEDIA_TYPES.get(PurePath(file.name).suffix))
    }
    index, _ = contents.pop("index.html")

    @router.api_route("/", methods=["GET", "HEAD"])
    async def page() -> Response:
        return Response(index, headers=HEADERS, media_type="text/html")

    @router.api_route("/static/{name}", methods=["GET", "HEAD"])
    async def static(name: str) -> Response:
        if name not in contents:
            raise HTTPException(404)
        content, media_type = contents[name]
        return Response(content, headers=HEADERS, media_type=media_type)

    return router
