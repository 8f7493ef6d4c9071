"""One WebSocket in Deepgram's protocol: a task that listens and a task that speaks."""

import asyncio
import codecs
import contextlib
import itertools
import json
import logging
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect, status

from cosyserve.audio.encode import ENCODERS
from cosyserve.errors import CosyserveError
from cosyserve.server.backend import Chunks
from cosyserve.server.errors import describe
from cosyserve.server.record import record_of
from cosyserve.server.settings import ServerSettings
from cosyserve.server.tasks import first_of
from cosyserve.server.turns import Turn, Turns

logger = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 4 << 20  # the longest text, with every character escaped
# By HTTP status.
CLOSE_CODES = {
    400: status.WS_1008_POLICY_VIOLATION,
    429: status.WS_1013_TRY_AGAIN_LATER,
    503: status.WS_1013_TRY_AGAIN_LATER,
}
USAGE = 'A message must be JSON text: {"type": "Speak", "text": "..."}, or of type Flush, Clear or Close.'


class Conversation:
    def __init__(
        self,
        socket: WebSocket,
        speak: Callable[[AsyncIterator[str]], Chunks],
        audio_format: str,
        settings: ServerSettings,
    ) -> None:
        self._socket, self._speak, self._format, self._settings = socket, speak, audio_format, settings
        self._record = record_of(socket.scope)
        self._turns = Turns()
        self._flushes, self._clears = itertools.count(), itertools.count()
        # JavaScript cuts strings by UTF-16 unit, so a fragment may end in half a character.
        self._halves = codecs.getincrementaldecoder("utf-16-le")()

    async def run(self, model: str) -> None:
        with contextlib.suppress(WebSocketDisconnect):
            await self._socket.accept("token" if "token" in self._socket.scope["subprotocols"] else None)
            identity = str(uuid.uuid5(uuid.NAMESPACE_URL, model))
            await self._send(
                "Metadata", request_id=self._record.id, model_name=model, model_version="", model_uuid=identity
            )
            try:
                await self._converse()
            except CosyserveError as error:  # clients ignore messages that they don't know, but not a close
                answer, problem = describe(error)
                self._record.outcome = "failed"
                if answer.status >= 500:
                    logger.error("Breaking off %s: %s", self._record.id, error)
                await self._warn(problem.code or problem.type, problem.message)
                await self._close(CLOSE_CODES.get(answer.status, status.WS_1011_INTERNAL_ERROR), problem.message)

    async def _converse(self) -> None:
        # The speaking task has ended before Cleared is sent, so no stale audio can follow it.
        while await first_of(self._listen(), self._speak_turns()):
            closed, self._turns = self._turns.closed, Turns()
            self._halves.reset()
            if closed:
                self._turns.close()
            await self._send("Cleared", sequence_id=next(self._clears))
        idle = self._record.outcome == "idle"
        self._record.outcome = self._record.outcome or "complete"
        reason = f"No text came for {self._settings.idle_timeout:g} s." if idle else ""
        await self._close(status.WS_1000_NORMAL_CLOSURE, reason)

    async def _listen(self) -> bool:
        """Returns True at a Clear."""
        while True:
            match await self._receive():
                case {"type": "Clear"}:
                    return True
                case _ if self._turns.closed:
                    await self._warn("closed", "After Close, only Clear is heeded.")
                case {"type": "Speak", "text": str(text)}:
                    await self._write(text)
                case {"type": "Flush"}:
                    self._turns.end(next(self._flushes))
                case {"type": "Close"}:
                    self._turns.close()
                case _:
                    await self._warn("invalid_message", USAGE)
            await asyncio.sleep(0)  # a burst of messages must not hold up other streams

    async def _receive(self) -> object:
        seconds = self._settings.stall_timeout
        while True:
            try:
                async with asyncio.timeout(seconds if self._turns.open else None):
                    message = await self._socket.receive()
                break
            except TimeoutError:  # an open turn holds a stream in the engine
                self._turns.end()
                await self._warn("flush_timeout", f"No Flush came for {seconds:g} s, so what is pending is spoken.")
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect(message["code"])
        try:
            return json.loads(message.get("text") or "")
        except (ValueError, RecursionError):
            return None

    async def _write(self, text: str) -> None:
        try:
            text = self._halves.decode(text.encode("utf-16-le", "surrogatepass"))
        except UnicodeDecodeError:
            self._halves.reset()
            await self._warn("invalid_text", "Half a surrogate pair was left out of the text.")
            text = text.encode(errors="ignore").decode()
        self._turns.write(text)

    async def _speak_turns(self) -> bool:
        """Returns False when there is no more to say."""
        while True:
            try:
                async with asyncio.timeout(self._settings.idle_timeout):
                    turn = await self._turns.next()
            except TimeoutError:
                self._record.outcome, turn = "idle", None
            if turn is None:
                return False
            if turn.characters:
                await self._speak_turn(turn)
            self._turns.spoken(turn)
            if turn.flush is not None:
                await self._send("Flushed", sequence_id=turn.flush)

    async def _speak_turn(self, turn: Turn) -> None:
        encoder = None
        async with contextlib.aclosing(self._speak(turn.text())) as chunks:
            async for chunk in chunks:
                encoder = encoder or ENCODERS[self._format](chunk.sample_rate)
                if audio := encoder.encode(chunk.samples) + (encoder.finish() if chunk.finish_reason else b""):
                    self._record.count(chunk)
                    await self._socket.send_bytes(audio)

    async def _send(self, kind: str, **fields: Any) -> None:
        await self._socket.send_json({"type": kind, **fields})

    async def _warn(self, code: str, description: str) -> None:
        await self._send("Warning", code=code, description=description, warn_msg=description)  # LiveKit reads it

    async def _close(self, code: int, reason: str) -> None:
        await self._socket.close(code, reason.encode()[:123].decode(errors="ignore"))  # all that a close frame holds
