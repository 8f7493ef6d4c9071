"""The fields of a speech request that every protocol takes, and the JSON body that speech and rollouts share."""

import base64
import logging
import re
from typing import Any, Literal, Self, TypeVar

from anyio import to_thread
from fastapi import WebSocket
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, ValidationError

from cosyserve.audio.encode import ENCODERS
from cosyserve.engine.interface import BaseEngine
from cosyserve.errors import InvalidRequestError, VoiceNotFoundError
from cosyserve.voices.info import MAX_SPELLING

logger = logging.getLogger(__name__)

Model = TypeVar("Model", bound=BaseModel)
AudioFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm", "mulaw", "alaw"]
RATES = "From 8000 to 48000. By default 24000, or 8000 for mulaw and alaw."


def validated(model: type[Model], values: dict[str, Any]) -> Model:
    """For what comes on a WebSocket. The error names the field at fault, as `outer.inner` if it is inside another."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"]))
        raise InvalidRequestError(f"{param}: {first['msg']}.", param) from None


class SpeechFields(BaseModel):
    """What every protocol passes to the engine under the same name. The engine checks the ranges."""

    instructions: str | None = Field(None, description="How to speak, where the model has that mode. Keep it short.")
    language: str | None = Field(None, description="The text's language, such as en or zh; by default it is guessed.")
    normalize: bool | None = Field(None, description="false passes the text on as it is.")
    use_transcript: bool | None = Field(None, description="Whether the LM gets the voice's; by default where it helps.")
    speed: float | None = Field(None, description="From 0.25 to 4. The pitch is kept.")
    sample_rate: int | None = Field(None, strict=False, description=RATES)
    seed: int | None = Field(None, description="Random by default.")
    temperature: float | None = Field(None, description="From 0 to 10.")
    top_p: float | None = Field(None, description="Above 0, to 1.")
    top_k: int | None = Field(None, description="1 or more.")
    repetition_window: int | None = Field(None, description="From 0 to 64.")
    repetition_threshold: float | None = Field(None, description="Above 0, to 1.")
    remakes: int | None = Field(None, description="Up to 5: how often a segment with a fault is made again.")

    @classmethod
    def from_query(cls, socket: WebSocket) -> Self:
        """FastAPI would answer a WebSocket's bad query with a bare 403."""
        return validated(cls, dict(socket.query_params))

    def options(self, audio_format: str) -> dict[str, Any]:
        return engine_options(audio_format, **{name: getattr(self, name) for name in SpeechFields.model_fields})


def engine_options(audio_format: str, **options: Any) -> dict[str, Any]:
    """Without the nulls and empty strings that clients send for blank settings, and with the format's usual rate."""
    usual = {"sample_rate": ENCODERS[audio_format].usual_rate}
    return usual | {name: value for name, value in options.items() if value not in (None, "")}


async def voice_or_default(engine: BaseEngine, name: str | None, stock: str) -> str | None:
    """`stock` matches another product's own voices, which its clients ask for unless they are told otherwise."""
    if name and len(name) <= MAX_SPELLING and re.fullmatch(stock, name):
        try:
            await to_thread.run_sync(engine.get_voice, name)
        except VoiceNotFoundError:
            logger.warning("The default voice stands in for %.40r. Choose another with --voice-alias.", name)
            return None
    return name or None


class VoiceReference(BaseModel):
    id: str


class ClipReference(BaseModel):
    data: str | None = Field(None, description="The clip: base64 or a data URL.")
    audio_path: str | None = Field(None, description="The same, as a data URL. No path is opened.")
    text: str | None = Field(None, description="Its words.")


class SpeechBody(SpeechFields):
    model_config = ConfigDict(
        strict=True,
        json_schema_extra={
            "examples": [
                {"input": "Hello there."},
                {"input": "Your call matters.", "voice": "john", "response_format": "mulaw"},
                {"input": "Hello there.", "response_format": "pcm", "stream_format": "sse", "speed": 1.25},
            ]
        },
    )

    input: str = Field(description="The text to speak. It may have pauses, or be SSML.")
    model: str | None = Field(None, description="Any value means the loaded model.")
    voice: str | VoiceReference | None = Field(None, description="A voice's name or id, or one of OpenAI's names.")
    response_format: AudioFormat | None = Field(None, description="mp3 by default.")
    stream_format: Literal["audio", "sse"] | None = Field(None, description="audio by default.")
    stream: SkipValidation[bool | None] = Field(None, description="false sends a whole file, with its true length.")
    timestamps: bool | None = Field(None, description="Sends word times as events; needs `stream_format` sse.")
    subtitle_format: Literal["srt", "vtt"] | None = Field(None, description="Sends subtitles too; needs `timestamps`.")
    ref_audio: str | None = Field(None, description="A clip to clone in place of `voice`: base64 or a data URL.")
    ref_text: str | None = Field(None, description="The words of `ref_audio`.")
    references: list[ClipReference] | None = Field(None, description="One clip, in place of `ref_audio`.")
    # The engine checks it off the event loop, and names the entry at fault.
    lexicon: SkipValidation[dict[str, str] | None] = Field(None, description="Words, each with how it is read.")

    def options(self, audio_format: str) -> dict[str, Any]:
        clip, words = self._clip()
        return engine_options(
            audio_format, ref_audio=clip, ref_text=words, lexicon=self.lexicon, timestamps=self.timestamps
        ) | super().options(audio_format)

    def _clip(self) -> tuple[bytes | None, str | None]:
        if not self.references:
            return decoded_clip(self.ref_audio) if self.ref_audio else None, self.ref_text
        reference, *others = self.references
        if others or self.ref_audio:
            raise InvalidRequestError("A request takes one clip: one in references, or ref_audio.", "references")
        if not (data := reference.data or reference.audio_path):
            raise InvalidRequestError("references needs its clip in data, as base64 or a data URL.", "references")
        return decoded_clip(data, "references"), reference.text or self.ref_text

    @property
    def own_names(self) -> dict[str, str]:
        """Of the engine's arguments, for errors."""
        return {"text": "input"} | (dict.fromkeys(("ref_audio", "ref_text"), "references") if self.references else {})

    @property
    def voice_name(self) -> str | None:
        return self.voice.id if isinstance(self.voice, VoiceReference) else self.voice


def decoded_clip(value: str, field: str = "ref_audio") -> bytes:
    head = re.match(r"data:[^,]{0,200};base64,", value, re.IGNORECASE)
    try:
        data = value[head.end() if head else 0 :].encode("ascii")
        return base64.b64decode(data.translate(None, b" \r\n"), validate=True)
    except ValueError:
        message = f"{field} must be base64, or a data URL in base64. The server fetches no URL and opens no path."
        raise InvalidRequestError(message, field) from None
