"""Several conversations at once on one connection, each under a name. It knows no wire format."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, Awaitable, Callable
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream

from cosyserve.errors import CosyserveError, InvalidRequestError
from cosyserve.server import limits
from cosyserve.server.conversation import Command, Control, Conversation, Ended
from cosyserve.server.record import Record
from cosyserve.server.settings import ServerSettings

Message = TypeVar("Message")


@dataclass
class _Member:
    conversation: Conversation
    commands: ObjectSendStream[Command]
    task: asyncio.Task[None]
    closed: bool = False


class _EndError(Exception):
    def __init__(self, ended: Ended) -> None:
        self.ended = ended


class Conversations:
    """A conversation belongs to it until it has sent its `Ended`."""

    def __init__(self, settings: ServerSettings, record: Record) -> None:
        self._seconds, self._record = settings.idle_timeout, record
        self._members: dict[str, _Member] = {}
        self._tasks, self._idle = asyncio.TaskGroup(), asyncio.timeout(settings.idle_timeout)
        self.closing = False

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def is_open(self, name: str) -> bool:
        """Whether it takes more text."""
        return name in self._members and not self._members[name].closed

    async def run(self, messages: AsyncIterable[Message], handle: Callable[[Message], Awaitable[None]]) -> Ended:
        """Until `end`, an error of `handle`, or a long silence. The end of `messages` raises HungUpError."""
        try:
            async with self._idle, self._tasks:
                async for message in messages:
                    await handle(message)
                    await asyncio.sleep(0)  # a burst of messages must not hold up other streams
                raise limits.HungUpError
        except* TimeoutError:
            self._record.outcome, ended = "idle", Ended(f"No text came for {self._seconds:g} s.")
        except* (_EndError, CosyserveError) as group:
            while isinstance(first := group.exceptions[0], ExceptionGroup):
                group = first
            ended = first.ended if isinstance(first, _EndError) else Ended(str(first), first)
            self._record.outcome = "failed" if ended.error else "complete"
        return ended

    def end(self, ended: Ended) -> NoReturn:
        """Breaks off all of them. It is for `handle`, or for a conversation's `send`."""
        raise _EndError(ended)

    async def make_room(self, name: str) -> None:
        """For `add`. It waits for a closed one of that name, and at the limit closes one that has nothing to say."""
        if name not in self and len(self._members) >= limits.MAX_CONVERSATIONS:
            silent = [name for name, member in self._members.items() if member.conversation.silent]
            if not silent:
                raise InvalidRequestError(f"A connection may speak {limits.MAX_CONVERSATIONS} texts at once at most.")
            await self.close(name := silent[0])
        await self._wait_for(name)

    def add(self, name: str, conversation: Conversation) -> None:
        commands, told = anyio.create_memory_object_stream[Command]()  # it holds none, so a flood waits in the socket
        task = self._tasks.create_task(self._converse(name, conversation, told))
        task.add_done_callback(lambda _: told.close())
        task.add_done_callback(lambda _: commands.close())
        self._members[name] = _Member(conversation, commands, task)
        self._idle.reschedule(None)

    async def tell(self, name: str, command: Command) -> None:
        """One that has ended hears nothing."""
        if member := self._members.get(name):
            with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                await member.commands.send(command)

    async def close(self, name: str) -> None:
        """It speaks what it has, and ends."""
        if self.is_open(name):
            self._members[name].closed = True
            await self.tell(name, Control.CLOSE)

    async def stop(self, name: str) -> None:
        """Returns once it has dropped its work and ended."""
        await self.tell(name, Control.CLEAR)
        await self.close(name)
        await self._wait_for(name)

    async def close_all(self) -> None:
        """`run` returns once they have spoken what they have."""
        self.closing = True
        for name in list(self._members):
            await self.close(name)
        if not self._members:
            self.end(Ended())

    async def _wait_for(self, name: str) -> None:
        if member := self._members.get(name):
            await asyncio.wait([member.task])

    async def _converse(self, name: str, conversation: Conversation, commands: ObjectReceiveStream[Command]) -> None:
        await conversation.run(commands)
        self._record.outcome = None  # the connection goes on
        del self._members[name]
        if not self._members:
            if self.closing:
                self.end(Ended())
            self._idle.reschedule(asyncio.get_running_loop().time() + self._seconds)
