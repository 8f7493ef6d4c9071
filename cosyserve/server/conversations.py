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
    name: str
    conversation: Conversation
    commands: ObjectSendStream[Command]
    task: asyncio.Task[None]
    closed: bool = False

    async def tell(self, command: Command) -> None:
        """One that has ended hears nothing."""
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self.commands.send(command)

    async def close(self) -> None:
        if not self.closed:
            self.closed = True
            await self.tell(Control.CLOSE)


class _EndError(Exception):
    def __init__(self, ended: Ended) -> None:
        self.ended = ended


class Conversations:
    """A conversation belongs to it until it has sent its `Ended`."""

    def __init__(self, settings: ServerSettings, record: Record) -> None:
        self._seconds, self._record = settings.idle_timeout, record
        self._members: list[_Member] = []
        self._tasks, self._idle = asyncio.TaskGroup(), asyncio.timeout(settings.idle_timeout)
        self.closing = False

    def __contains__(self, name: str) -> bool:
        return bool(self._named(name))

    def is_open(self, name: str) -> bool:
        """Whether it takes more text."""
        return any(not member.closed for member in self._named(name))

    async def run(self, messages: AsyncIterable[Message], handle: Callable[[Message], Awaitable[None]]) -> Ended:
        """Until `end`, an error of `handle`, or a long silence. The end of `messages` raises HungUpError."""
        try:
            async with self._idle, self._tasks:
                async for message in messages:
                    await handle(message)
                    await asyncio.sleep(0)  # a burst of messages must not hold up other streams
                if all(member.conversation.silent for member in self._members):
                    self._record.outcome = "complete"
                raise limits.HungUpError
        except* TimeoutError:
            self._record.outcome, ended = "idle", Ended(f"No text came for {self._seconds:g} s.")
        except* (_EndError, CosyserveError) as group:
            while isinstance(first := group.exceptions[0], ExceptionGroup):
                group = first
            ended = first.ended if isinstance(first, _EndError) else Ended(str(first), first)
            self._record.outcome = "failed" if ended.error else "idle" if ended.reason else "complete"
        return ended

    def end(self, ended: Ended) -> NoReturn:
        """Breaks off all of them. It is for `handle`, or for a conversation's `send`."""
        raise _EndError(ended)

    async def make_room(self, name: str) -> None:
        """For `add`. At the limit it closes one that has nothing to say, or else waits for the first of that name."""
        if len(self._members) < limits.MAX_CONVERSATIONS:
            return
        silent = [one for one in self._members if one.conversation.silent and one is self._named(one.name)[0]]
        if not (leaving := silent or self._named(name)):
            raise InvalidRequestError(f"A connection may speak {limits.MAX_CONVERSATIONS} texts at once at most.")
        await leaving[0].close()
        await asyncio.wait([leaving[0].task])

    def add(self, name: str, conversation: Conversation) -> None:
        """It speaks after those of that name, which must be closed."""
        commands, told = anyio.create_memory_object_stream[Command]()  # it holds none, so a flood waits in the socket
        after = self._named(name)[-1].task if name in self else None
        task = self._tasks.create_task(self._converse(conversation, told, after))
        task.add_done_callback(lambda _: told.close())
        task.add_done_callback(lambda _: commands.close())
        self._members.append(_Member(name, conversation, commands, task))
        self._idle.reschedule(None)

    async def tell(self, name: str, command: Command) -> None:
        """The last of that name."""
        for member in self._named(name)[-1:]:
            await member.tell(command)

    async def close(self, name: str) -> None:
        """It speaks what it has, and ends."""
        for member in self._named(name):
            await member.close()

    async def stop(self, name: str) -> None:
        """Returns once all of that name have dropped their work and ended."""
        for member in reversed(members := self._named(name)):  # so that none begins as the one before it ends
            await member.tell(Control.CLEAR)
            await member.close()
        if members:
            await asyncio.wait([member.task for member in members])

    async def close_all(self) -> None:
        """`run` returns once they have spoken what they have."""
        self.closing = True
        for member in list(self._members):
            await member.close()
        if not self._members:
            self.end(Ended())

    def _named(self, name: str) -> list[_Member]:
        return [member for member in self._members if member.name == name]

    async def _converse(
        self, conversation: Conversation, commands: ObjectReceiveStream[Command], after: asyncio.Task[None] | None
    ) -> None:
        await conversation.run(commands, after)
        self._record.outcome = None  # the connection goes on
        self._members = [member for member in self._members if member.conversation is not conversation]
        if not self._members:
            if self.closing:
                self.end(Ended())
            self._idle.reschedule(asyncio.get_running_loop().time() + self._seconds)
