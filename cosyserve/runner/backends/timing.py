"""Times the vocoder's runner as it would serve, graphs and all, on torch or on another back end."""

import functools
from collections.abc import Callable

import torch

from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import CHUNK_FRAMES, MEL_BINS
from cosyserve.runner.backends.binding import Binding
from cosyserve.runner.graphs import least_seconds
from cosyserve.runner.lane import Lane
from cosyserve.runner.platforms import Platform
from cosyserve.runner.vocoder import VocoderRow, VocoderRunner

STREAMS = (1, 8)


def vocoder_step(
    checkpoint: Checkpoint, platform: Platform, binding: Binding | None, most: int
) -> Callable[[int], object]:
    """A function that runs a steady chunk for up to `most` streams. Make it and call it in one lane."""
    network = checkpoint.load_vocoder(platform.device, platform.pitch_dtype)
    runner = VocoderRunner(network, platform, binding)
    random = torch.Generator().manual_seed(0)
    mel = torch.randn(most, CHUNK_FRAMES, MEL_BINS, generator=random).to(platform.device) - 5
    (state,) = runner.run([VocoderRow(runner.start, 0, CHUNK_FRAMES, False)], mel[:1]).states
    return lambda streams: runner.run([VocoderRow(state, 0, CHUNK_FRAMES, False)] * streams, mel[:streams])


def vocoder_seconds(checkpoint: Checkpoint, platform: Platform, binding: Binding | None) -> list[float]:
    """A chunk's time for each of STREAMS. Destroying a graph can spoil its lane's others, so the lane is its own."""
    with Lane(platform).active():
        step, times = vocoder_step(checkpoint, platform, binding, max(STREAMS)), []
        for streams in STREAMS:
            step(streams)  # which captures
            times.append(least_seconds(functools.partial(step, streams), platform, repeats=5))
    return times
