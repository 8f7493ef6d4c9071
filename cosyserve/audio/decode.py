"""A user's audio file, in any common format, to mono samples. The bytes are not trusted."""

import io
import itertools
import logging
import os
import wave
from collections.abc import Iterator
from typing import Any

import numpy as np

from cosyserve.audio.clips import Samples
from cosyserve.audio.packages import need
from cosyserve.blame import rule_out_library, rule_out_shortage
from cosyserve.errors import InvalidRequestError
from cosyserve.files import expanded

logger = logging.getLogger(__name__)

MAX_BYTES = 256 << 20
MIN_RATE, MAX_RATE, MAX_CHANNELS = 8000, 384_000, 8
# Any other rate is resampled. Speech needs none higher, and they would only take memory.
KEPT_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
CODEC_PADDING = 0.15  # seconds that a lossy codec may add to a clip of exactly the limit
MAX_BAD_PACKETS = 2  # a tag in mid-file, or a recorder that stopped in mid-packet
MAX_PACKETS_PER_SECOND = 1000  # Opus's shortest make 400
MAX_SAMPLE = 2.0**31  # some programs write floats on an integer scale
FORMATS = "wav, mp3, m4a, aac, flac, ogg, opus, webm, aiff, caf, au, amr or wma"
_OPTIONS = {
    # Playlists and the like open other files and addresses, so only these may even read a header.
    "format_whitelist": "wav,w64,mp3,mov,aac,flac,ogg,matroska,aiff,caf,au,amr,asf",
    "protocol_whitelist": "none",
    "max_pixels": "1",  # probing would decode a picture of any size
}


def read_clip(path: str | os.PathLike[str], param: str = "audio") -> bytes:
    """A file's bytes, or enough of them for `decode` to see that they are too many."""
    try:
        with expanded(path).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        rule_out_shortage(error, f"the clip {os.fspath(path)!r:.200}")
        cause = getattr(error, "strerror", None) or error
        raise InvalidRequestError(f"The clip {os.fspath(path)!r:.200} can't be read: {cause}.", param) from error


def check_bytes(data: bytes, param: str) -> None:
    if isinstance(data, list | tuple):
        raise InvalidRequestError("A clip's samples must be a NumPy or torch array, alone or with a rate.", param)
    if not isinstance(data, bytes | bytearray):
        raise InvalidRequestError(f"The clip must be an audio file's bytes, not {type(data).__name__}.", param)
    if not data:
        raise InvalidRequestError(f"The clip is empty. Give a {FORMATS} file.", param)
    if len(data) > MAX_BYTES:
        raise InvalidRequestError(f"The clip is over the limit of {MAX_BYTES >> 20} MiB.", param)


def decode(data: bytes, max_seconds: float, param: str = "audio") -> tuple[Samples, int]:
    """Mono samples and their rate, one of KEPT_RATES. Stops as soon as the clip is known to be too long."""
    check_bytes(data, param)
    av, soxr = need("av", "Reading a clip"), need("soxr", "Reading a clip")
    try:
        return _decode(av, soxr, data, max_seconds, param)
    except Exception as error:  # a damaged file fails in whichever way its damage leads to
        if not isinstance(error, av.FFmpegError):  # which is "out of memory" at a damaged length too
            rule_out_shortage(error, "the clip")
        rule_out_library(lambda: _decode(av, soxr, _sound_clip(), 1, param), "av", "soxr")
        if isinstance(error, InvalidRequestError | AttributeError | TypeError):  # no damage leads to the last two
            raise
        raise InvalidRequestError(f"The clip isn't audio, or is damaged. Give a {FORMATS} file.", param) from error


def _sound_clip() -> bytes:
    """10 ms that have to be mixed down and resampled."""
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((2, 2, 9000, 0, "NONE", ""))
        file.writeframes(bytes(4 * 90))
    return data.getvalue()


def _decode(av: Any, soxr: Any, data: bytes, max_seconds: float, param: str) -> tuple[Samples, int]:
    pieces, rate, seconds, mix = [], 0, 0.0, _Downmix()
    lenient = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}  # 18 fails on a Latin-1 tag
    with av.open(io.BytesIO(data), "r", options=_OPTIONS, **lenient) as container:
        # Files that were joined end to end can change their rate on the way.
        for source, frames in itertools.groupby(_frames(av, container, max_seconds, param), lambda f: f.rate):
            rate = rate or next((kept for kept in KEPT_RATES if kept >= source), KEPT_RATES[-1])
            resampler = soxr.ResampleStream(source, rate, 1) if source != rate else None
            for frame in frames:
                seconds += frame.samples / source
                if seconds > max_seconds + CODEC_PADDING:
                    raise InvalidRequestError(
                        f"The clip is longer than the limit of {max_seconds:g} s. Cut it at a pause.", param
                    )
                mono = mix(_channels(frame, param))
                pieces.append(resampler.resample_chunk(mono) if resampler else mono)
            if resampler:
                pieces.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    if not any(map(len, pieces)):
        raise InvalidRequestError("The clip is empty: it has a header but no audio.", param)
    return np.concatenate(pieces), rate


def _frames(av: Any, container: Any, max_seconds: float, param: str) -> Iterator[Any]:
    if not container.streams.audio:
        raise InvalidRequestError("The clip has no audio track.", param)
    stream, bad = container.streams.audio[0], 0
    if stream.codec_context is None:
        raise InvalidRequestError(f"av {av.__version__} has no decoder for the clip. Give a {FORMATS} file.", param)
    stream.codec_context.thread_count = 1
    for count, packet in enumerate(container.demux(stream)):
        try:
            frames = packet.decode()
        except av.FFmpegError:
            frames, bad = [], bad + 1
        if bad > MAX_BAD_PACKETS or count > MAX_PACKETS_PER_SECOND * (max_seconds + 1):
            raise InvalidRequestError("The clip is damaged: parts of it can't be decoded. Export it again.", param)
        for frame in frames:
            if not MIN_RATE <= frame.rate <= MAX_RATE:
                limits = f"{MIN_RATE:,} to {MAX_RATE:,}"
                raise InvalidRequestError(f"The clip's sample rate is {frame.rate:,} Hz; it must be {limits}.", param)
            if frame.samples:
                yield frame
    if bad:
        logger.warning("%d of the clip's packets can't be decoded, and are left out.", bad)


def _channels(frame: Any, param: str) -> Samples:
    """[channels, samples], with full scale at 1."""
    count = frame.layout.nb_channels
    if not 1 <= count <= MAX_CHANNELS:
        raise InvalidRequestError(f"The clip has {count} channels; the limit is {MAX_CHANNELS}.", param)
    raw = frame.to_ndarray()
    raw = raw if frame.format.is_planar else raw.reshape(-1, count).T
    if raw.dtype.kind != "f":
        scale = 2.0 ** (8 * raw.itemsize - 1)
        return raw.astype(np.float32) / scale - np.float32(raw.dtype.kind == "u")
    if not (np.abs(raw) <= MAX_SAMPLE).all():
        raise InvalidRequestError("The clip is damaged: it has NaN, infinite or huge samples. Export it again.", param)
    return raw.astype(np.float32)


class _Downmix:
    """The channels' mean. One that has so far been the first's opposite is turned over, or the two would cancel."""

    def __init__(self) -> None:
        self._products = np.zeros(MAX_CHANNELS)

    def __call__(self, channels: Samples) -> Samples:
        if len(channels) == 1:
            return channels[0]
        products = self._products[: len(channels)]
        products += (channels * channels[0]).sum(1)
        return np.where((products < -0.5 * products[0])[:, None], -channels, channels).mean(0)
