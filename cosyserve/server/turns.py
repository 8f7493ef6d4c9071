"""The text that a WebSocket's client has sent and has not yet heard."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from cosyserve.errors import InvalidRequestError

MAX_WAITING_CHARACTERS = 200_000
MAX_WAITING_TURNS = 10_000


@dataclass(eq=False)
class Turn:
    """The text up to a Flush: one stream of the engine's."""

    characters: int = 0
    flush: int | None = None  # the number of the Flush that ended it, if one did
    fragments: asyncio.Queue[str | None] = field(default_factory=asyncio.Queue)  # None is the end

    async def text(self) -> AsyncIterator[str]:
        while (fragment := await self.fragments.get()) is not None:
            yield fragment


class Turns:
    """The bounds raise: to stop reading instead would leave a Clear unread behind the text."""

    def __init__(self) -> None:
        self.open: Turn | None = None
        self.closed = False
        self._queue: asyncio.Queue[Turn | None] = asyncio.Queue()
        self._characters = 0

    def write(self, text: str) -> None:
        if not text:
            return
        self._characters += len(text)
        if self._characters > MAX_WAITING_CHARACTERS:
            limit = f"{MAX_WAITING_CHARACTERS:,} characters"
            raise InvalidRequestError(f"More than the limit of {limit} await their Flushed.", "text")
        self.open = turn = self.open or self._begin()
        turn.characters += len(text)
        turn.fragments.put_nowait(text)

    def end(self, flush: int | None = None) -> None:
        turn, self.open = self.open or self._begin(), None
        turn.flush = flush
        turn.fragments.put_nowait(None)

    def close(self) -> None:
        self.end()
        self.closed = True
        self._queue.put_nowait(None)

    async def next(self) -> Turn | None:
        """None once it is closed and empty."""
        return await self._queue.get()

    def spoken(self, turn: Turn) -> None:
        self._characters -= turn.characters

    def _begin(self) -> Turn:
        if self._queue.qsize() >= MAX_WAITING_TURNS:
            raise InvalidRequestError(f"More than the limit of {MAX_WAITING_TURNS:,} flushes await their Flushed.")
        self._queue.put_nowait(turn := Turn())
        return turn
