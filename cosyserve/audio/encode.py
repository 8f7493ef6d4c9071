"""Mono samples to a format's bytes, a chunk at a time."""

import struct
from typing import Any, ClassVar

import numpy as np

from cosyserve.audio.clips import Samples
from cosyserve.audio.packages import need
from cosyserve.errors import InvalidRequestError

UNKNOWN_SIZE = 0xFFFFFFFF
MPEG_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
OPUS_RATES = (8000, 12000, 16000, 24000, 48000)


def wav_header(rate: int, samples: int | None, law: int | None = None) -> bytes:
    """With no length, the sizes are those that players take as "read to the end". `law` is a G.711 format's tag."""

    def size(value: int) -> bytes:
        return struct.pack("<I", UNKNOWN_SIZE if samples is None else min(value, UNKNOWN_SIZE))

    count, width = samples or 0, 1 if law else 2
    layout = struct.pack("<HHIIHH", law or 1, 1, rate, width * rate, width, 8 * width) + bytes(2 if law else 0)
    chunks = b"WAVEfmt %b%b" % (struct.pack("<I", len(layout)), layout) + b"data" + size(width * count)
    return b"RIFF" + size(len(chunks) + width * count) + chunks


def _pcm(samples: Samples) -> Any:
    return np.rint(np.clip(samples, -1, 1) * 32767).astype("<i2")


class Encoder:
    """Raw 16-bit little-endian samples, and the base of the other formats."""

    media_type = "audio/pcm"
    usual_rate = 24000  # what a listener who names no rate expects
    header = b""  # until it is sent; as long with the length known as without

    def __init__(self, rate: int, samples: int | None = None) -> None:
        """`samples` is the whole length, where it is known. A rate that the format lacks is refused."""

    def prepare(self) -> None:
        """Does ahead of time what the first `encode` would have to."""

    def encode(self, samples: Samples) -> bytes:
        header, self.header = self.header, b""
        return header + self._body(samples)

    def finish(self) -> bytes:
        header, self.header = self.header, b""
        return header + self._body(None)

    def _body(self, samples: Samples | None) -> bytes:
        """None is the end."""
        return b"" if samples is None else _pcm(samples).tobytes()


class WavEncoder(Encoder):
    media_type = "audio/wav"

    def __init__(self, rate: int, samples: int | None = None) -> None:
        self.header = wav_header(rate, samples)


class _Sink:
    """A file that can't seek, so a muxer never goes back to what has been sent."""

    def __init__(self) -> None:
        self.written = bytearray()

    def write(self, data: bytes) -> int:
        self.written += data
        return len(data)


class _CodecEncoder(Encoder):
    """One of FFmpeg's codecs: its bare packets, or those in `muxer`'s framing."""

    codec: ClassVar[str]
    muxer: ClassVar[str | None] = None
    bit_rate: ClassVar[int] = 0

    def __init__(self, rate: int, samples: int | None = None, bit_rate: int | None = None) -> None:
        self._av = av = need("av", f"Encoding {self.media_type}")
        self._rate, self._taken, self._sink, self._container = rate, 0, _Sink(), None
        if self.muxer:
            options = {"flush_packets": "1"}
            if self.muxer == "ogg":  # whose pages would hold a second back
                options["page_duration"] = "20000"
            self._container = av.open(self._sink, "w", self.muxer, container_options=options)
            self._coder = self._container.add_stream(self.codec, self._coded_rate(rate))
            context = self._coder.codec_context
        else:
            self._coder = context = av.CodecContext.create(self.codec, "w")
            context.sample_rate = self._coded_rate(rate)
        context.layout, context.thread_count = "mono", 1
        context.format = "fltp" if self.codec in ("aac", "libmp3lame") else "s16"
        context.bit_rate = bit_rate or min(self.bit_rate, 4 * rate)

    def prepare(self) -> None:
        if self._container is None:  # a muxer opens its codec itself, with flags of its own
            self._coder.open(strict=False)

    def _coded_rate(self, rate: int) -> int:
        return rate

    def _body(self, samples: Samples | None) -> bytes:
        if samples is None:
            packets = self._coder.encode(None)
        elif len(samples):
            frame = self._av.AudioFrame.from_ndarray(_pcm(samples)[None], "s16", "mono")
            frame.sample_rate, frame.pts = self._rate, self._taken
            self._taken += len(samples)
            packets = self._coder.encode(frame)
        else:
            return b""
        if self._container is None:
            return b"".join(bytes(packet) for packet in packets if packet.size)
        self._container.mux(packets)
        if samples is None:
            self._container.close()
        body = bytes(self._sink.written)
        self._sink.written.clear()
        return body


class _MpegEncoder(_CodecEncoder):
    bit_rate = 96000

    def _coded_rate(self, rate: int) -> int:
        if rate not in MPEG_RATES:
            raise InvalidRequestError(
                f"mp3 and aac have no sample rate of {rate}. Use {', '.join(map(str, MPEG_RATES))}, or another format.",
                "sample_rate",
            )
        return rate


class Mp3Encoder(_MpegEncoder):
    """Bare frames at a constant rate, which need no container."""

    media_type, codec = "audio/mpeg", "libmp3lame"


class AacEncoder(_MpegEncoder):
    media_type, codec, muxer, bit_rate = "audio/aac", "aac", "adts", 64000


class OpusEncoder(_CodecEncoder):
    media_type, codec, muxer, bit_rate = "audio/ogg", "libopus", "ogg", 48000

    def _coded_rate(self, rate: int) -> int:
        """Players decode Opus at 48 kHz whatever went in, so no rate needs refusing."""
        return rate if rate in OPUS_RATES else 48000


class FlacEncoder(_CodecEncoder):
    media_type, codec = "audio/flac", "flac"

    def __init__(self, rate: int, samples: int | None = None) -> None:
        super().__init__(rate)
        self._coder.open()
        info = bytearray(self._coder.extradata)  # STREAMINFO; a length of 0 means unknown
        info[14:18] = struct.pack(">I", samples if samples and samples <= UNKNOWN_SIZE else 0)
        self.header = b"fLaC\x80" + len(info).to_bytes(3) + bytes(info)


class MulawEncoder(_CodecEncoder):
    media_type, codec, usual_rate = "audio/PCMU", "pcm_mulaw", 8000


class AlawEncoder(_CodecEncoder):
    media_type, codec, usual_rate = "audio/PCMA", "pcm_alaw", 8000


class MulawWavEncoder(MulawEncoder):
    media_type, law = "audio/wav", 7

    def __init__(self, rate: int, samples: int | None = None) -> None:
        super().__init__(rate)
        self.header = wav_header(rate, samples, self.law)


class AlawWavEncoder(MulawWavEncoder):
    codec, law = AlawEncoder.codec, 6


IN_WAV: dict[str, type[Encoder]] = {"mulaw": MulawWavEncoder, "alaw": AlawWavEncoder}
ENCODERS: dict[str, type[Encoder]] = {
    "mp3": Mp3Encoder,
    "opus": OpusEncoder,
    "aac": AacEncoder,
    "flac": FlacEncoder,
    "wav": WavEncoder,
    "pcm": Encoder,
    "mulaw": MulawEncoder,
    "alaw": AlawEncoder,
}


def encode_whole(name: str, samples: Samples, sample_rate: int) -> bytes:
    """A file of that format, whose header has its true length."""
    encoder = ENCODERS[name](sample_rate, len(samples))
    return encoder.encode(samples) + encoder.finish()
