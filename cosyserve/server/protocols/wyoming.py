"""Wyoming, which Home Assistant speaks: events over TCP, each a line of JSON and then any data and payload.

Home Assistant takes a stream that just closes as whole, so every other end than a hang-up is told in an `error`.
Its older releases ignore that event and wait for ever, so the connection ends after one: a stream's in mid-event,
which is the only failure that they notice.
"""

import asyncio
import contextlib
import importlib.util
import json
import logging
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, get_args

from anyio import to_thread

from cosyserve.engine.interface import BaseEngine
from cosyserve.errors import CosyserveError, EngineUnavailableError, InvalidRequestError
from cosyserve.models.config import SAMPLE_RATE
from cosyserve.server import limits
from cosyserve.server.conversation import Command, Control, Conversation, Ended, Event, Notice
from cosyserve.server.encoding import EncodedChunk
from cosyserve.server.record import Record, recorded
from cosyserve.server.settings import ServerSettings
from cosyserve.server.streams import MAX_LINE_BYTES
from cosyserve.server.web.errors import Refusal, as_resource_error, describe
from cosyserve.text.language import MAX_CODE, Language
from cosyserve.voices.info import MAX_SPELLING

logger = logging.getLogger(__name__)

MAX_UTTERANCES = 100  # that one connection has asked for and not yet had
AUDIO = {"rate": SAMPLE_RATE, "width": 2, "channels": 1}
USAGE = 'This port speaks Wyoming, not HTTP. An event begins with a line of JSON, such as {"type": "describe"}.'
CUT_OFF = b'{"type": "error", "data_length": 2}\n'  # its data never comes

Data = dict[str, Any]


def _packed(kind: str, data: Data | None = None, payload: bytes = b"") -> bytes:
    """The data follows the line, since clients bound a line's length."""
    body = json.dumps(data).encode() if data else b""
    lengths = {name: len(part) for name, part in (("data_length", body), ("payload_length", payload)) if part}
    return json.dumps({"type": kind, **lengths}).encode() + b"\n" + body + payload


def error_event(error: Exception) -> bytes:
    _, problem = describe(error)
    return _packed("error", {"text": problem.message, "code": problem.code or problem.type})


def _object(raw: bytes, complaint: str) -> Data:
    if limits.json_marks(raw) > limits.MAX_JSON_MARKS:
        raise InvalidRequestError(f"An event may have {limits.MAX_JSON_MARKS:,} commas and opening brackets at most.")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(raw), dict):
            return found
    raise InvalidRequestError(complaint)


def _inner(data: Data, name: str) -> Data:
    if not isinstance(found := data.get(name) or {}, dict):
        raise InvalidRequestError(f"{name} must be a JSON object.")
    return found


def _string(data: Data, name: str, limit: int) -> str:
    if not isinstance(found := "" if data.get(name) is None else data[name], str) or len(found) > limit:
        raise InvalidRequestError(f"{name} must be a string of at most {limit:,} characters.")
    return found


def _length(header: Data, name: str) -> int:
    if type(found := header.get(name) or 0) is not int or not 0 <= found <= limits.MAX_MESSAGE_BYTES:
        raise InvalidRequestError(f"{name} must be an integer from 0 to {limits.MAX_MESSAGE_BYTES:,}.")
    return found


async def _read(reader: asyncio.StreamReader, seconds: float, first: bool) -> tuple[str, Data]:
    """An event's type and data. The time counts from its first byte, or for the `first` from the connection's start."""
    try:
        begun = b"" if first else await reader.readexactly(1)
        async with asyncio.timeout(seconds):
            # A browser's first line is never JSON, so a page can't get as far as a body that holds events.
            header = _object(begun if begun == b"\n" else begun + await reader.readuntil(), USAGE)
            if not isinstance(kind := header.get("type"), str):
                raise InvalidRequestError(USAGE)
            data, size, payload = _inner(header, "data"), *(_length(header, f"{x}_length") for x in ("data", "payload"))
            if size:
                data |= _object(await reader.readexactly(size), "An event's data must be a JSON object.")
            await reader.readexactly(payload)  # no event that is heeded has one
            return kind, data
    except asyncio.LimitOverrunError:
        raise InvalidRequestError(f"A line may have {MAX_LINE_BYTES:,} bytes. Put more in the data after it.") from None
    except TimeoutError:
        raise Refusal(408, f"A whole event didn't arrive within {seconds:g} s.", "header_timeout") from None
    except (EOFError, OSError):
        raise limits.HungUpError from None


def _languages(engine: BaseEngine) -> list[str]:
    """The model's own list, or else CosyVoice3's. With no dictionary, kanji would be read as Chinese."""
    if named := engine.frontend.checkpoint.config.languages:
        return list(named)
    left_out = ("other",) if importlib.util.find_spec("pyopenjtalk") else ("other", "ja")
    return [code for code in get_args(Language) if code not in left_out]


def _info(engine: BaseEngine) -> Data:
    shared = {"attribution": {"name": "cosyserve", "url": ""}, "installed": True, "version": None}
    each = {**shared, "languages": _languages(engine)}
    voices = [{"name": voice.name, "description": voice.name, **each} for voice in engine.list_voices()]
    program = {"name": "cosyserve", "description": engine.model, "supports_synthesize_streaming": True}
    return {"tts": [{**program, **shared, "voices": voices}]}


@dataclass
class _Utterance:
    voice: str | None
    language: str | None
    streamed: bool
    commands: asyncio.Queue[Command] = field(default_factory=asyncio.Queue)
    started: bool = False  # audio-start has been sent


class _Client:
    """One task listens while another speaks, so that a ping or a hang-up is noticed in mid-speech."""

    def __init__(
        self, engine: BaseEngine, settings: ServerSettings, record: Record, writer: asyncio.StreamWriter
    ) -> None:
        self._engine, self._settings, self._record, self._writer = engine, settings, record, writer
        self._waiting: asyncio.Queue[_Utterance] = asyncio.Queue()
        self._open: _Utterance | None = None  # between synthesize-start and synthesize-stop
        self._characters = 0  # that no conversation has taken yet
        self._noticed: set[str] = set()
        self.unfinished: deque[_Utterance] = deque()

    async def run(self, reader: asyncio.StreamReader) -> None:
        """It ends only by raising."""
        event = await _read(reader, self._settings.header_timeout, first=True)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._speak())
            while True:
                await self._heed(*event)
                await asyncio.sleep(0)  # a burst of events must not hold up other streams
                event = await _read(reader, self._settings.header_timeout, first=False)

    async def _heed(self, kind: str, data: Data) -> None:
        """The protocol has servers drop the events that they don't know."""
        match kind, self._open:
            case "describe", _:
                await self._write(_packed("info", await to_thread.run_sync(_info, self._engine)))
            case "ping", _:
                await self._write(_packed("pong", {"text": _string(data, "text", MAX_LINE_BYTES) or None}))
            case "synthesize", None:  # inside a stream it only repeats the text, for servers that can't stream
                if not self._add_text(whole := self._begin(data, streamed=False), data):
                    raise InvalidRequestError("The text is empty.")
                whole.commands.put_nowait(Control.CLOSE)
            case "synthesize-start", None:
                self._open = self._begin(data, streamed=True)
            case "synthesize-chunk", _Utterance() as stream:
                self._add_text(stream, data)
            case "synthesize-stop", _Utterance() as stream:
                stream.commands.put_nowait(Control.CLOSE)
                self._open = None
            case "synthesize-start" | "synthesize-chunk" | "synthesize-stop", _:
                raise InvalidRequestError(f"{kind} is out of order. A stream is a start, its chunks, and a stop.")

    def _begin(self, data: Data, streamed: bool) -> _Utterance:
        if len(self.unfinished) >= MAX_UTTERANCES:
            raise InvalidRequestError(f"More than the limit of {MAX_UTTERANCES} utterances wait to be spoken.")
        voice = _inner(data, "voice")
        name, language = _string(voice, "name", MAX_SPELLING), _string(voice, "language", MAX_CODE)
        self._waiting.put_nowait(utterance := _Utterance(name or None, language or None, streamed))
        self.unfinished.append(utterance)
        return utterance

    def _add_text(self, utterance: _Utterance, data: Data) -> str:
        if text := _string(data, "text", limit := limits.MAX_WAITING_CHARACTERS):
            self._characters += len(text)
            if self._characters > limit:
                raise InvalidRequestError(f"More than the limit of {limit:,} characters wait to be spoken.")
            utterance.commands.put_nowait(text)
        return text

    async def _commands(self, utterance: _Utterance) -> AsyncIterator[Command]:
        while True:
            if isinstance(command := await utterance.commands.get(), str):
                self._characters -= len(command)
            yield command

    async def _speak(self) -> None:
        # Home Assistant sends no stop if its source of text fails, and waits for the audio with no time limit.
        settings = replace(self._settings, idle_timeout=min(self._settings.idle_timeout, self._settings.stall_timeout))
        while True:
            try:
                async with asyncio.timeout(self._settings.idle_timeout):
                    utterance = await self._waiting.get()
            except TimeoutError:
                self._record.outcome = "idle"
                raise Refusal(408, f"No text came for {self._settings.idle_timeout:g} s.", "idle_timeout") from None
            send = partial(self._send, utterance)
            conversation = Conversation(
                self._engine, settings, self._record, send, utterance.voice, language=utterance.language
            )
            await conversation.check()
            await conversation.run(self._commands(utterance))

    async def _send(self, utterance: _Utterance, event: Event) -> None:
        start = b"" if utterance.started else _packed("audio-start", AUDIO)
        match event:
            case EncodedChunk(data=data):
                utterance.started = True
                await self._write(start + _packed("audio-chunk", AUDIO, data))
            case Notice(code) if code not in self._noticed:  # an `error` would lose the speech; a message may hold text
                self._noticed.add(code)
                logger.warning("%s met with %s, which Wyoming has no way to tell.", self._record.id, code)
            case Ended(reason, error) if reason or error:
                raise error or Refusal(408, reason, "idle_timeout")
            case Ended():
                self.unfinished.popleft()
                self._record.outcome = None  # the connection goes on
                await self._write(start + _packed("audio-stop") + _packed("synthesize-stopped") * utterance.streamed)

    async def _write(self, events: bytes) -> None:
        self._writer.write(events)
        try:
            await limits.unless_stalled(self._writer.drain(), self._settings.stall_timeout)
        except OSError:
            raise limits.HungUpError from None


async def serve(
    engine: BaseEngine, settings: ServerSettings, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """One connection. Cancelling it means that the server is ending."""
    with recorded("Wyoming", "/", (writer.get_extra_info("peername") or [None])[0]) as record:
        client = _Client(engine, settings, record, writer)
        error: Exception | None = None
        try:
            await client.run(reader)
        except* limits.HungUpError:
            record.outcome = "hung_up" if client.unfinished else "complete"
        except* limits.StalledError:
            record.outcome = "stalled"
            error = Refusal(408, f"Nothing was read for {settings.stall_timeout:g} s.", "stalled")
        except* asyncio.CancelledError:
            record.outcome = "failed" if client.unfinished else "complete"
            error = EngineUnavailableError("The server is shutting down.")
        except* Exception as errors:
            record.outcome, error = record.outcome or "failed", errors.exceptions[0]
            if fault := as_resource_error(error):
                logger.warning("%s", fault)
            elif not isinstance(error, CosyserveError | Refusal):
                logger.exception("Request %s failed.", record.id)
        if error:
            record.status = describe(error)[0].status
            writer.write(error_event(error) + CUT_OFF * any(utterance.streamed for utterance in client.unfinished))
