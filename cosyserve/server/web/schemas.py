"""The fields of a speech request that are ours, and that every protocol takes."""

from typing import Any, Literal, Self

from fastapi import WebSocket
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from cosyserve.audio.encode import ENCODERS

AudioFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm", "mulaw", "alaw"]
RATES = "From 8000 to 48000. By default 24000, or 8000 for mulaw and alaw."


class SpeechFields(BaseModel):
    """What every protocol passes to the engine under the same name. The engine checks the ranges."""

    instructions: str | None = Field(None, description="How to speak, where the model has that mode. Keep it short.")
    language: str | None = Field(None, description="The language that numbers are read in; by default it is guessed.")
    normalize: bool | None = Field(None, description="false passes the text on as it is.")
    speed: float | None = Field(None, description="From 0.25 to 4. The pitch is kept.")
    sample_rate: int | None = Field(None, strict=False, description=RATES)
    seed: int | None = Field(None, description="Random by default.")
    temperature: float | None = Field(None, description="From 0 to 10.")
    top_p: float | None = Field(None, description="Above 0, to 1.")
    top_k: int | None = Field(None, description="1 or more.")
    repetition_window: int | None = Field(None, description="From 0 to 64.")
    repetition_threshold: float | None = Field(None, description="Above 0, to 1.")

    @classmethod
    def from_query(cls, socket: WebSocket) -> Self:
        """FastAPI would answer a WebSocket's bad query with a bare 403."""
        try:
            return cls.model_validate(dict(socket.query_params))
        except ValidationError as error:
            raise RequestValidationError([bad | {"loc": ("query", *bad["loc"])} for bad in error.errors()]) from error

    def options(self, audio_format: str) -> dict[str, Any]:
        return engine_options(audio_format, **{name: getattr(self, name) for name in SpeechFields.model_fields})


def engine_options(audio_format: str, **options: Any) -> dict[str, Any]:
    """Without the nulls and empty strings that clients send for blank settings, and with the format's usual rate."""
    usual = {"sample_rate": ENCODERS[audio_format].usual_rate}
    return usual | {name: value for name, value in options.items() if value not in (None, "")}
