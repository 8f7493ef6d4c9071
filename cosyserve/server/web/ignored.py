"""Tells a client which of its fields had no effect. They are accepted, since other servers' clients send them."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any
from urllib.parse import quote

from fastapi import Request, Response, params
from fastapi.routing import APIRoute

IGNORED_IN_HEADER = 500  # characters; proxies refuse an answer whose headers pass a few kilobytes


def _names(fields: Sequence[Any]) -> set[str]:
    """Of FastAPI's parameters, each of which is a value or a model of several."""
    return {name for one in fields for name in getattr(one.field_info.annotation, "model_fields", [one.alias])}


class TellingRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def telling(request: Request) -> Response:
            response = await handler(request)
            known = _names(self.dependant.query_params)
            ignored = [name for name in request.query_params if name not in known]
            known = _names(self.dependant.body_params)
            ignored += [name for name in await self._sent(request) if name not in known]
            if ignored:
                listed = ", ".join(quote(name[:40], safe="", errors="replace") for name in ignored[:50])
                response.headers["x-ignored-fields"] = listed[:IGNORED_IN_HEADER].rstrip(", ")
            return response

        return telling

    async def _sent(self, request: Request) -> Iterable[str]:
        """The request keeps the body that the handler parsed."""
        is_form = self.body_field and isinstance(self.body_field.field_info, params.Form)
        return await request.form() if is_form else await request.json()
