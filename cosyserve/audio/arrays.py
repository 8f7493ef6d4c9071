"""A clip that is an array, as the bytes of a WAV file. It then takes the same way, and checks, as any other."""

import struct
from typing import Any

import numpy as np

from cosyserve.audio.decode import MAX_BYTES, MAX_CHANNELS, MAX_RATE, MIN_RATE
from cosyserve.echo import shown
from cosyserve.errors import InvalidRequestError

_FLOATS = 3  # WAV's code for them


def array_wav(array: Any, rate: Any, param: str) -> bytes:
    """Of two dimensions, the shorter is the channels."""
    if not isinstance(rate, int | float | np.number) or not MIN_RATE <= rate <= MAX_RATE:
        limits = f"{MIN_RATE:,} to {MAX_RATE:,}"
        raise InvalidRequestError(f"The clip's sample rate must be {limits} Hz, not {shown(rate)}.", param)
    if hasattr(array, "detach"):  # a tensor, which may be on a GPU, or in a type that NumPy lacks
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() else array
    samples = np.asarray(array)
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2) or not samples.size:
        found = f"{samples.dtype} of shape {samples.shape}"
        raise InvalidRequestError(f"The clip must be real numbers in one or two dimensions, not {found}.", param)
    frames = samples.reshape(len(samples), -1)
    frames = frames.T if frames.shape[1] > len(frames) else frames
    if (channels := frames.shape[1]) > MAX_CHANNELS or 4 * frames.size > MAX_BYTES:
        limits = f"{MAX_CHANNELS} channels or {MAX_BYTES >> 20} MiB"
        raise InvalidRequestError(f"The clip, of shape {samples.shape}, is over the limit of {limits}.", param)
    if frames.dtype.kind != "f" and frames.itemsize == 4 and 0 < max(int(frames.max()), -int(frames.min())) < 1 << 16:
        cause = f"is {frames.dtype}, but its values fit in 16 bits, so it would be silent"
        raise InvalidRequestError(f"The clip {cause}. Give it as {frames.dtype.name.replace('32', '16')}.", param)
    if frames.dtype.kind != "f" and frames.itemsize <= 4:  # the decoder takes others as they are
        frames = frames / 2.0 ** (8 * frames.itemsize - 1) - (frames.dtype.kind == "u")
    data, hertz, width = frames.astype("<f4").tobytes(), round(float(rate)), 4 * channels
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, _FLOATS, channels, hertz, hertz * width, width, 32)
    return struct.pack("<4sI4s24s4sI", b"RIFF", 36 + len(data), b"WAVE", form, b"data", len(data)) + data
