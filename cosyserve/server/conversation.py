"""Text that comes in fragments, spoken turn by turn over one connection. It knows no wire format.

A protocol turns its client's messages into `Command`s, and each `Event` into its own messages.
"""

import asyncio
import codecs
import contextlib
import enum
import itertools
import logging
import math
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from cosyserve.audio.encode import ENCODERS
from cosyserve.engine.admission import Ticket
from cosyserve.engine.interface import BaseEngine
from cosyserve.errors import CosyserveError, EngineUnavailableError, InvalidRequestError, OverloadedError
from cosyserve.server import limits
from cosyserve.server.characters import Character, Speller
from cosyserve.server.encoding import EncodedChunk, encoded
from cosyserve.server.record import Record
from cosyserve.server.settings import ServerSettings
from cosyserve.server.timings import timings
from cosyserve.speech import Speech
from cosyserve.text.skipped import SKIPPED

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.2  # between looks at whether the engine is draining; a turn that is quiet for as long then ends
GRACE_LOOKS = 10  # after which it ends though its text is still coming
TRIES = 3  # for a turn that meets a drain before any of its audio
LAST_WAIT_SECONDS = 5  # for an open turn's next text, once the server is shutting down and no later turn can follow
CUT_SHORT = "The model ran into its limit of tokens, so some of the text may be cut off or garbled."


class Control(enum.Enum):
    FLUSH = enum.auto()  # ends the turn, so that all of its text is spoken
    CLEAR = enum.auto()  # drops all text and work
    CLOSE = enum.auto()  # speaks what is pending, and ends the conversation


@dataclass(frozen=True)
class Flushed:
    number: int  # of the flush, counting from 0; all of its turn's audio has been sent
    seed: int | None = None  # its turn's, if that had any text


@dataclass(frozen=True)
class Cleared:
    number: int  # no audio or Flushed for earlier text follows


@dataclass(frozen=True)
class Timed:
    """Words, marks and faults, ahead of the audio that ends them. Times and places count from their turn's start."""

    fields: dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class Spelled:
    """Comes for every chunk, ahead of its audio, if it was asked for. Times count from the turn's start."""

    chunk: Speech
    characters: list[Character]  # those that it has brought the turn's text on by


@dataclass(frozen=True)
class Notice:
    """Something that the client should know. The conversation goes on."""

    code: str
    message: str


@dataclass(frozen=True)
class Ended:
    """The last event."""

    reason: str = ""
    error: CosyserveError | None = None


Command = str | Control | Notice  # a string is text to speak; a notice, of a message that made no sense, is sent back
Event = EncodedChunk | Timed | Spelled | Flushed | Cleared | Notice | Ended


@dataclass(eq=False)
class _Turn:
    """The text up to a flush: one request to the engine."""

    characters: int = 0
    flush: int | None = None  # the number of the flush that ended it, if one did
    fragments: asyncio.Queue[str | None] = field(default_factory=asyncio.Queue)  # None is the end
    taken: list[str | None] = field(default_factory=list)  # from `fragments`
    heard: bool = False  # some of its audio is made
    seed: int | None = None

    async def text(self, speller: Speller | None = None) -> AsyncIterator[str]:
        """From its start, each time."""
        for index in itertools.count():
            if index == len(self.taken):
                self.taken.append(await self.fragments.get())
            fragment = self.taken[index]
            if speller:
                speller.write(fragment or "", last=fragment is None)
            if fragment is None:
                return
            yield fragment


class _Turns:
    """The text that has not been heard yet. Over a limit it raises, since a pause in reading would hold up a clear."""

    def __init__(self) -> None:
        self.open: _Turn | None = None
        self.characters = 0
        self.waiting: asyncio.Queue[_Turn | None] = asyncio.Queue()  # None is the end

    def write(self, text: str) -> None:
        self.characters += len(text)
        if self.characters > limits.MAX_WAITING_CHARACTERS:
            limit = f"{limits.MAX_WAITING_CHARACTERS:,} characters"
            raise InvalidRequestError(f"More than the limit of {limit} wait to be spoken.", "text")
        self.open = turn = self.open or self._begin()
        turn.characters += len(text)
        turn.fragments.put_nowait(text)

    def end(self, flush: int | None = None) -> None:
        turn, self.open = self.open or self._begin(), None
        turn.flush = flush
        turn.fragments.put_nowait(None)

    def close(self) -> None:
        self.end()
        self.waiting.put_nowait(None)

    def _begin(self) -> _Turn:
        if self.waiting.qsize() >= limits.MAX_WAITING_TURNS:
            raise InvalidRequestError(f"More than the limit of {limits.MAX_WAITING_TURNS:,} flushes wait to be spoken.")
        self.waiting.put_nowait(turn := _Turn())
        return turn


class _FinishedError(Exception):
    """There is no more to say. Raising it ends the conversation's other tasks."""


class Conversation:
    def __init__(
        self,
        engine: BaseEngine,
        settings: ServerSettings,
        record: Record,
        send: Callable[[Event], Awaitable[None]],
        voice: str | None = None,
        audio_format: str = "pcm",
        spelled: bool = False,
        **options: Any,
    ) -> None:
        """`options` are those of `engine.astream`."""
        self._engine, self._settings, self._record, self._voice = engine, settings, record, voice
        self._send = lambda event: limits.unless_stalled(send(event), settings.stall_timeout)
        self._encoder_type = ENCODERS[audio_format]
        self._options: dict[str, Any] = {"sample_rate": self._encoder_type.usual_rate} | options
        self._options |= {"timestamps": True} if spelled else {}
        self._spelled = spelled
        self._turns, self._closed, self._heard = _Turns(), False, asyncio.Event()
        self._speaking: _Turn | None = None
        self._after: asyncio.Task[None] | None = None
        self._flushes, self._clears = itertools.count(), itertools.count()
        # JavaScript cuts strings by UTF-16 unit, so a fragment may end in half a character.
        self._halves = codecs.getincrementaldecoder("utf-16-le")()

    @property
    def silent(self) -> bool:
        """Whether it has no text that is yet to be heard."""
        return not self._turns.characters

    async def check(self) -> None:
        """Raises what a turn would, for a bad option or a full queue, while the connection can still be refused."""
        (turn := _Turn()).fragments.put_nowait(None)
        async with contextlib.aclosing(self._engine.astream(turn.text(), self._voice, **self._options)) as chunks:
            await anext(chunks)

    async def run(self, commands: AsyncIterable[Command], after: asyncio.Task[None] | None = None) -> None:
        """Returns once `Ended` is sent. The end of `commands` is a hang-up, and raises HungUpError.

        It listens at once, but speaks only when the task `after` has ended.
        """
        self._after = after
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._end_forgotten_turns())
                await self._listen(commands, tasks)
        except* _FinishedError as finished:
            self._record.outcome = self._record.outcome or "complete"
            ended = Ended(str(finished.exceptions[0]))
        except* CosyserveError as failed:
            error = next(error for error in failed.exceptions if isinstance(error, CosyserveError))
            self._record.outcome, ended = "failed", Ended(str(error), error)
            if not isinstance(error, InvalidRequestError | OverloadedError):
                logger.error("Breaking off %s: %s", self._record.id, error)
        await self._send(ended)

    async def _listen(self, commands: AsyncIterable[Command], tasks: asyncio.TaskGroup) -> None:
        speaking = tasks.create_task(self._speak_turns())
        async for command in commands:
            match command:
                case Control.CLEAR:
                    speaking.cancel()
                    await asyncio.wait([speaking])  # so that no stale audio can follow Cleared
                    self._turns = _Turns()
                    self._halves.reset()
                    if self._closed:
                        self._turns.close()
                    await self._send(Cleared(next(self._clears)))
                    speaking = tasks.create_task(self._speak_turns())
                case _ if self._closed:
                    await self._send(Notice("closed", "After Close, only Clear is heeded."))
                case str():
                    await self._write(command)
                case Control.FLUSH:
                    self._turns.end(next(self._flushes))
                case Control.CLOSE:
                    self._closed = True
                    self._turns.close()
                case Notice():
                    await self._send(command)
            await asyncio.sleep(0)  # a burst of messages must not hold up other streams
        raise limits.HungUpError

    async def _write(self, text: str) -> None:
        try:
            text = self._halves.decode(text.encode("utf-16-le", "surrogatepass"))
        except UnicodeDecodeError:
            self._halves.reset()
            await self._send(Notice("invalid_text", "Half a surrogate pair was left out of the text."))
            text = text.encode(errors="ignore").decode()
        if text:
            self._turns.write(text)
            self._heard.set()

    async def _end_forgotten_turns(self) -> None:
        """An open turn holds a place in the queue or memory on the device, and keeps a drain from ending."""
        heard_at, draining = 0.0, 0
        while True:
            if not self._turns.open:
                await self._heard.wait()
            if heard := self._heard.is_set():
                self._heard.clear()
                heard_at = time.monotonic()
            in_the_way = self._turns.open is self._speaking and self._engine.changing
            draining = draining + 1 if in_the_way else 0
            seconds = min(self._settings.stall_timeout, LAST_WAIT_SECONDS if self._engine.winding_down else math.inf)
            if self._turns.open and draining > (GRACE_LOOKS if heard else 0):
                await self._end_turn("turn_ended", "The engine is draining")
            elif self._turns.open and time.monotonic() >= heard_at + seconds:
                await self._end_turn("flush_timeout", f"No Flush came for {seconds:g} s")
            await asyncio.sleep(LOOK_SECONDS)

    async def _end_turn(self, code: str, cause: str) -> None:
        self._turns.end()
        await self._send(Notice(code, f"{cause}, so what is pending is spoken."))

    async def _speak_turns(self) -> None:
        if self._after:
            await asyncio.wait([self._after])
        while turn := await self._next_turn():
            if turn.characters:
                await self._speak(turn)
            self._turns.characters -= turn.characters
            if turn.flush is not None:
                await self._send(Flushed(turn.flush, turn.seed))
        raise _FinishedError

    async def _next_turn(self) -> _Turn | None:
        try:
            async with asyncio.timeout(self._settings.idle_timeout):
                return await self._turns.waiting.get()
        except TimeoutError:
            self._record.outcome = "idle"
            raise _FinishedError(f"No text came for {self._settings.idle_timeout:g} s.") from None

    async def _speak(self, turn: _Turn) -> None:
        """Turns are spoken one at a time, so a conversation holds one place at most, from a turn's first text."""
        for tries_left in reversed(range(TRIES)):
            deadline = time.monotonic() + self._settings.stall_timeout
            while self._engine.changing and not self._engine.winding_down and time.monotonic() < deadline:
                await asyncio.sleep(LOOK_SECONDS)  # after an update or a pause, the conversation goes on
            waited_in_vain = time.monotonic() >= deadline
            try:
                with self._engine.admit() as ticket:
                    return await self._speak_admitted(turn, ticket)
            except EngineUnavailableError:  # a drain may have begun just now
                if turn.heard or waited_in_vain or not tries_left:
                    raise
        return None

    async def _speak_admitted(self, turn: _Turn, ticket: Ticket) -> None:
        speller = Speller() if self._spelled else None
        chunks = self._engine.astream(turn.text(speller), self._voice, ticket=ticket, **self._options)
        encoder = self._encoder_type(self._options["sample_rate"])
        self._speaking = turn
        try:
            async with contextlib.aclosing(encoded(chunks, encoder)) as stream:
                async for audio in stream:
                    turn.heard, turn.seed = True, audio.chunk.seed
                    if audio.chunk.skipped:
                        await self._send(Notice("skipped_text", f"{SKIPPED} Left out: {' '.join(audio.chunk.skipped)}"))
                    if audio.chunk.finish_reason == "length":
                        await self._send(Notice("token_limit", CUT_SHORT))
                    if timed := timings(audio.chunk):
                        await self._send(Timed(timed))
                    if speller:
                        await self._send(Spelled(audio.chunk, speller.spell(audio.chunk)))
                    if audio.data:
                        self._record.count(audio.chunk)
                        await self._send(audio)
        finally:
            self._speaking = None
