"""The vocoder's runner: advances each stream of a batch by its own number of frames."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cosyserve.models import source
from cosyserve.models.config import CHUNK_FRAMES, MEL_BINS, SAMPLES_PER_FRAME
from cosyserve.models.ops import Ops, take_columns
from cosyserve.models.vocoder import DELAY, LOOKAHEAD_FRAMES, Carry, Vocoder
from cosyserve.runner.backends.binding import Binding
from cosyserve.runner.backends.stepper import BoundStepper
from cosyserve.runner.backends.vocoder import BoundSynthesizer
from cosyserve.runner.graphs import Stepper
from cosyserve.runner.kernel_set import kernels_for
from cosyserve.runner.linear import pack_convs
from cosyserve.runner.platforms import Platform

FUSED_TOLERANCE = 1e-2  # TF32 moves the samples by a tenth of this


@dataclass(frozen=True)
class VocoderState:
    """All that a stream carries between chunks. Its owner keeps it; nothing is stored in the runner."""

    memory: Tensor  # flat: the last frames of mel, then every layer's history
    phase: Tensor
    position: int = 0  # frames that have become sound
    held: int = 0  # frames that wait for their look-ahead


@dataclass(frozen=True)
class VocoderRow:
    state: VocoderState
    skip: int  # frames at the start of its row of mel that aren't its own
    frames: int
    last: bool

    @property
    def count(self) -> int:
        """Frames that become sound in this step."""
        return max(0, self.state.held + self.frames - (0 if self.last else LOOKAHEAD_FRAMES))

    @property
    def samples(self) -> slice:
        """Which of its row of output is new sound."""
        return slice(0 if self.state.position else DELAY, self.count * SAMPLES_PER_FRAME + DELAY * self.last)


@dataclass(frozen=True)
class VocoderResult:
    samples: Tensor  # [B, N]: a row is all NaN if anything in it wasn't finite
    states: list[VocoderState]
    f0: Tensor
    source: Tensor


class VocoderRunner:
    def __init__(self, vocoder: Vocoder, platform: Platform, binding: Binding | None = None) -> None:
        """With a `binding`, another back end runs all that follows the source."""
        self._synthesize = BoundSynthesizer(binding) if binding else None
        self.vocoder, self._platform, self._binding = vocoder, platform, binding
        device = platform.device
        self._noise = source.noise_table().to(device)
        pack_convs(vocoder, platform, winograd=True)
        self._shapes = [(LOOKAHEAD_FRAMES, MEL_BINS), *self._history_shapes()]
        size = sum(columns * width for columns, width in self._shapes)
        self._size = -(-size // 16) * 16  # rows that stay aligned
        self.start = VocoderState(
            torch.zeros(self._size, device=device), torch.zeros((), dtype=torch.int64, device=device)
        )
        self.stepper = self._new_stepper()

    def with_new_graphs(self, platform: Platform) -> Self:
        """The same weights with graphs of its own, which go when it does."""
        runner = copy.copy(self)
        runner._platform = platform
        runner.stepper = runner._new_stepper()
        return runner

    def _new_stepper(self) -> Stepper:
        kernels = kernels_for(self._platform)
        if self._binding:
            return BoundStepper("vocoder", functools.partial(self._step, kernels.ops), self._platform, self._binding)
        return kernels.stepper("vocoder", self._step, self._platform, FUSED_TOLERANCE)

    def _history_shapes(self) -> list[tuple[int, int]]:
        one = torch.ones(1, dtype=torch.int64, device=self._platform.device)
        carry = Carry(None, one, one > 0, one > 0, Ops())
        mel = self._noise.new_zeros(1, 1 + LOOKAHEAD_FRAMES, MEL_BINS)
        self.vocoder(mel, one, self._noise[None, :2], carry, self._synthesize)
        return [(history.shape[1], history.shape[2]) for history in carry.after]

    def run(self, rows: Sequence[VocoderRow], mel: Tensor) -> VocoderResult:
        """mel is [B, at most 50, 80] on the device. Rows past those given are padding."""
        padded = [*rows, *[VocoderRow(self.start, 0, 0, False)] * (len(mel) - len(rows))]
        frames = CHUNK_FRAMES + LOOKAHEAD_FRAMES if self._platform.static else max(1, *(row.count for row in padded))
        # Columns of [a zero frame, the last frames, the new mel]: the step's input, then the next last frames.
        columns = np.zeros((len(padded), frames + 2 * LOOKAHEAD_FRAMES), np.int64)
        new = 1 + LOOKAHEAD_FRAMES
        for index, row in enumerate(padded):
            own = [*range(new - row.state.held, new), *range(new + row.skip, new + row.skip + row.frames)]
            columns[index, : len(own)] = own
            columns[index, -LOOKAHEAD_FRAMES:] = ([0] * LOOKAHEAD_FRAMES + own)[-LOOKAHEAD_FRAMES:]
        places = np.array([(row.count, row.state.position, row.last) for row in padded]).T.copy()
        memory, phase = torch.stack([row.state.memory for row in padded]), torch.stack([r.state.phase for r in padded])
        inputs = mel, torch.from_numpy(columns), torch.from_numpy(places), memory, phase
        samples, memory, phase, f0, excitation = self.stepper(*inputs)
        states = [
            VocoderState(kept, turned, row.state.position + row.count, row.state.held + row.frames - row.count)
            for row, kept, turned in zip(rows, memory.clone(), phase.clone(), strict=False)
        ]
        return VocoderResult(samples, states, f0, excitation)

    def _step(
        self, ops: Ops, mel: Tensor, columns: Tensor, places: Tensor, memory: Tensor, phase: Tensor
    ) -> tuple[Tensor, ...]:
        count, position, last = places
        sizes = [columns * width for columns, width in self._shapes]
        *parts, spare = memory.split([*sizes, self._size - sum(sizes)], 1)
        tail, *histories = (part.unflatten(1, shape) for part, shape in zip(parts, self._shapes, strict=True))
        taken = take_columns(functional.pad(torch.cat([tail, mel], 1), (0, 0, 1, 0)), columns)
        window, tail = taken[:, :-LOOKAHEAD_FRAMES], taken[:, -LOOKAHEAD_FRAMES:]
        frames = position[:, None] + torch.arange(window.shape[1] - LOOKAHEAD_FRAMES + 1, device=mel.device)
        carry = Carry(histories, count, position == 0, last > 0, ops)
        out = self.vocoder(window, phase, self._noise[frames % source.NOISE_FRAMES], carry, self._synthesize)
        # The clamps and the voicing test would turn some infinities and NaNs into plausible sound.
        sound = (window.sum((1, 2)) + out.f0.sum(1) + out.samples.sum(1)).isfinite()
        memory = torch.cat([*(part.flatten(1) for part in (tail, *carry.after)), spare], 1)
        return torch.where(sound[:, None], out.samples, torch.nan), memory, out.phase, out.f0, out.source
