"""What a caller can choose about one request, and the checks that need nothing but the values."""

import secrets
from collections.abc import AsyncIterable, Iterable, Mapping
from dataclasses import asdict, replace
from numbers import Integral
from os import PathLike
from typing import Any, Literal, TypedDict

from numpy.typing import NDArray

from cosyserve.audio.arrays import array_wav
from cosyserve.audio.decode import read_clip
from cosyserve.echo import shown
from cosyserve.errors import CheckpointError, InvalidRequestError
from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import SAMPLE_RATE
from cosyserve.models.settings import SETTINGS_FILE
from cosyserve.sampling.params import SamplingParams
from cosyserve.speech import Speech
from cosyserve.voices.voice import Voice

MAX_INSTRUCTIONS = 4096  # characters, as OpenAI's
MAX_REMAKES = 5
SEED_BITS = 48  # of a random seed, so that JavaScript and spreadsheets keep all its digits

# A file's content or its path; or samples, which are at the engine's rate unless they come with their own.
ClipSource = bytes | str | PathLike[str] | Speech | NDArray[Any] | tuple[NDArray[Any], int] | tuple[int, NDArray[Any]]
Text = str | Iterable[str] | AsyncIterable[str]
TextMode = Literal["sentence", "token"]


class Sampling(TypedDict, total=False):
    """What is left out or None takes the checkpoint's default; the seed is then random."""

    seed: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    repetition_window: int | None
    repetition_threshold: float | None


class SoundOptions(TypedDict, total=False):
    """The options that conversion has too."""

    ref_audio: ClipSource | None
    speed: float | None
    sample_rate: int | None


class Options(Sampling, SoundOptions, total=False):
    instructions: str | None
    ref_text: str | None
    language: str | None
    normalize: bool | None
    use_transcript: bool | None
    lexicon: Mapping[str, str] | None
    timestamps: bool | None
    remakes: int | None
    cast: Mapping[str, Voice] | None  # a replica's, and not public: the voices that the text names
    fixed_tokens: int | None  # the benchmark's, and not public: speak only the first segment, with so many tokens


def given(options: Options | SoundOptions, kind: type) -> dict[str, Any]:
    """Those that aren't None. A name that `kind` lacks is a mistake in the calling code."""
    names = kind.__annotations__.keys()
    if unknown := options.keys() - names:
        raise TypeError(
            f"Unknown argument {min(unknown)!r}. The options are {', '.join(sorted(names - {'cast', 'fixed_tokens'}))}."
        )
    return {name: value for name, value in options.items() if value is not None}


def default_sampling(checkpoint: Checkpoint) -> SamplingParams:
    try:
        return SamplingParams(0, **asdict(checkpoint.config.sampling))
    except InvalidRequestError as error:  # or every request would be blamed for it
        raise CheckpointError(f"{checkpoint.folder / SETTINGS_FILE}: {error}") from error


def choose_sampling(defaults: SamplingParams, values: dict[str, Any]) -> SamplingParams:
    chosen = {name: value for name, value in values.items() if name in Sampling.__annotations__}
    return replace(defaults, **{"seed": secrets.randbits(SEED_BITS)} | chosen)


def checked_remakes(values: dict[str, Any], text_mode: TextMode | None) -> int:
    remakes = values.get("remakes", 0)
    if isinstance(remakes, bool) or not isinstance(remakes, Integral) or not 0 <= int(remakes) <= MAX_REMAKES:
        raise InvalidRequestError(
            f"remakes must be an integer from 0 to {MAX_REMAKES}, not {shown(remakes)}.", "remakes"
        )
    if remakes and text_mode == "token":
        raise InvalidRequestError(
            "remakes holds a segment back until it is whole, so text_mode can't be token.", "remakes"
        )
    return int(remakes)


def clip_bytes(audio: ClipSource, param: str) -> bytes:
    given: Any = audio
    match given:
        case str() | PathLike():
            return read_clip(given, param)
        case Speech():
            return array_wav(given.samples, given.sample_rate, param)
        case (array, rate) if getattr(array, "ndim", 0):
            return array_wav(array, rate, param)
        case (rate, array) if getattr(array, "ndim", 0):
            return array_wav(array, rate, param)
    return array_wav(given, SAMPLE_RATE, param) if hasattr(given, "__array__") else given


def check_string(value: object, param: str, limit: int, noun: str) -> str:
    if not isinstance(value, str):
        raise InvalidRequestError(f"{noun} must be a string, not {type(value).__name__}.", param)
    if len(value) > limit:
        raise InvalidRequestError(f"{noun} has {len(value):,} characters; the limit is {limit:,}.", param)
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequestError(f"{noun} isn't valid Unicode at character {error.start}.", param) from error
    return value
