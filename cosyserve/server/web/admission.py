"""Where an HTTP request is admitted: it takes its place in the engine's queue before its body is read."""

import asyncio
from typing import Annotated

from fastapi import Depends, Request
from starlette.types import Message, Receive, Scope, Send

from cosyserve.engine.admission import Ticket
from cosyserve.server.limits import HungUpError
from cosyserve.server.web.ignored import TellingRoute
from cosyserve.server.web.layers import record_of, when_answered


class AdmittedRoute(TellingRoute):
    """A route that makes work; a hang-up cancels it. Its ticket is freed when speech begins, or it ends."""

    speaks = True  # and so is refused while the engine's memory is released

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in (self.methods or ()):  # a 405
            return await super().handle(scope, receive, send)
        uploaded = asyncio.Event()

        async def body() -> Message:
            message = await receive()
            if not message.get("more_body"):
                uploaded.set()
            if message["type"] == "http.disconnect":
                await watching  # which raises
            return message

        async def watch() -> None:
            await uploaded.wait()
            await receive()  # after the body, all that can come is the connection's end, or the answer's
            if not record_of(scope).outcome:
                raise HungUpError

        with scope["app"].state.engine.admit(self.speaks) as ticket:
            scope["cosyserve.ticket"] = ticket
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(watch())
                await super().handle(scope, body, when_answered(send, ticket.release))
                watching.cancel()
        return None


class EnrolmentRoute(AdmittedRoute):
    speaks = False


async def _ticket(request: Request) -> Ticket:
    return request.scope["cosyserve.ticket"]


Admitted = Annotated[Ticket, Depends(_ticket)]  # an admitted route's argument, to be handed to the engine
