"""The vocoder (causal HiFT): mel to waveform, a chunk at a time on state that the caller owns.

A chunk covers `count` frames of each row, left-aligned, and sees LOOKAHEAD_FRAMES more. What lies
further right is computed and ignored, which is how rows of different lengths share a call. A whole
utterance is one chunk that is both first and last.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from cosyserve.models import shaped_source, source
from cosyserve.models.config import MEL_BINS, SAMPLES_PER_FRAME, VocoderConfig
from cosyserve.models.conv import Conv
from cosyserve.models.flow import repeat_columns
from cosyserve.models.ops import Ops, take_columns

RATES = (8, 5, 3)
COLUMNS_PER_FRAME = SAMPLES_PER_FRAME // source.HOP
LOOKAHEAD_FRAMES = 4
DELAY = 4  # a frame's last samples need the next frame's first STFT column
_EDGE = source.FFT // 2

Residual = TypeVar("Residual", Tensor, None)


class Carry:
    """One chunk's place in its streams, and the histories that its layers read and leave, in call order."""

    def __init__(self, before: list[Tensor] | None, count: Tensor, first: Tensor, last: Tensor, ops: Ops) -> None:
        self.count, self.first, self.last = count, first, last  # each [B]
        self.after: list[Tensor] = []
        self._before = before
        self._ops = ops
        self._advances: dict[int, Tensor] = {}

    def advance(self, per_frame: int) -> Tensor:
        """How far each row moves on, in a layer that has `per_frame` columns a frame."""
        if per_frame not in self._advances:
            self._advances[per_frame] = self.count * per_frame
        return self._advances[per_frame]

    def history(self, columns: int, width: int) -> Tensor:
        """What the layer whose turn it is left behind, [B, columns, width]. It must add its next to `after`."""
        if self._before is None:
            return self.count.new_zeros(len(self.count), columns, width, dtype=torch.float32)
        return self._before[len(self.after)]

    def extend(self, x: Tensor, columns: int, per_frame: int, alpha: Tensor | None = None) -> Tensor:
        """x [B, T, C], after snake if `alpha` is given, with its `columns` predecessors in front."""
        joined, history = self._ops.extend(self.history(columns, x.shape[2]), x, self.advance(per_frame), alpha)
        self.after.append(history)
        return joined

    def conv_extend(
        self, conv: Conv, joined: Tensor, x: Residual, columns: int, per_frame: int, alpha: Tensor
    ) -> tuple[Residual, Tensor]:
        """x + conv(joined), and `extend` of that. With no x, `extend` of the convolution alone."""
        before = self.history(columns, conv.out_channels)
        total, joined, history = self._ops.conv_extend(conv, joined, x, before, self.advance(per_frame), alpha)
        self.after.append(history)
        return cast(Residual, total), joined


Synthesize = Callable[[Tensor, Tensor, Carry], Tensor]


class PitchPredictor(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ahead = Conv(MEL_BINS, width, 4)
        self.convs = nn.ModuleList(Conv(width, width, 3) for _ in range(4))
        self.classifier = nn.Linear(width, 1)

    def forward(self, mel: Tensor, carry: Carry) -> Tensor:
        """F0 in Hz, [B, F + 1], for mel [B, F + LOOKAHEAD_FRAMES, 80]."""
        x = functional.elu(self.ahead(mel.to(self.classifier.weight.dtype)))
        for conv in self.convs:
            x = functional.elu(conv(carry.extend(x, 2, 1)))
        f0: Tensor = self.classifier(x)[..., 0].abs().float()
        return f0


class ResidualUnit(nn.Module):
    def __init__(self, width: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.alpha1, self.alpha2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))
        self.conv1, self.conv2 = Conv(width, width, kernel, dilation=dilation), Conv(width, width, kernel)


class ResidualBlock(nn.ModuleList):
    def __init__(self, width: int, kernel: int, dilations: tuple[int, ...]) -> None:
        super().__init__(ResidualUnit(width, kernel, dilation) for dilation in dilations)

    def forward(self, x: Tensor, carry: Carry, per_frame: int) -> Tensor:
        """x += conv2(snake(conv1(snake(x)))) for each unit. A convolution hands the next one its input."""
        units = cast(list[ResidualUnit], list(self))
        joined = carry.extend(x, units[0].conv1.reach, per_frame, units[0].alpha1)
        for unit, following in zip(units, [*units[1:], None], strict=True):
            _, joined = carry.conv_extend(unit.conv1, joined, None, unit.conv2.reach, per_frame, unit.alpha2)
            if following:
                x, joined = carry.conv_extend(unit.conv2, joined, x, following.conv1.reach, per_frame, following.alpha1)
        return x + units[-1].conv2(joined)


class Stage(nn.Module):
    """Raises the rate, and mixes in the source's spectrum."""

    def __init__(self, config: VocoderConfig, index: int, per_frame: int) -> None:
        super().__init__()
        width = config.width >> (index + 1)
        self.rate, self.per_frame, self.stride = RATES[index], per_frame, COLUMNS_PER_FRAME // per_frame
        self.up = Conv(2 * width, width, config.up_kernels[index])
        self.down = Conv(2 * source.BINS, width, 2 * self.stride if self.stride > 1 else 1, self.stride)
        self.source_block = ResidualBlock(width, config.source_kernels[index], config.source_dilations[index])
        shapes = zip(config.block_kernels, config.block_dilations, strict=True)
        self.blocks = nn.ModuleList(ResidualBlock(width, kernel, dilations) for kernel, dilations in shapes)

    def forward(self, x: Tensor, spectrum: Tensor, carry: Carry) -> Tensor:
        x = repeat_columns(functional.leaky_relu(x, 0.1), self.rate)
        x = self.up(carry.extend(x, self.up.reach, self.per_frame))
        if self.stride > 1:
            spectrum = carry.extend(spectrum, self.stride - 1, COLUMNS_PER_FRAME)
        else:  # one more column on the left, a reflection at the start, to line up with the centred STFT
            x = carry.extend(x, 1, self.per_frame)
            x = torch.cat([torch.where(carry.first[:, None, None], x[:, 2:3], x[:, :1]), x[:, 1:]], 1)
        x = x + self.source_block(self.down(spectrum), carry, self.per_frame)
        total: Tensor = self.blocks[0](x, carry, self.per_frame)
        for block in self.blocks[1:]:
            total = total + block(x, carry, self.per_frame)
        return total / len(self.blocks)


@dataclass(frozen=True)
class VocoderOutput:
    f0: Tensor  # [B, F + 1]
    source: Tensor  # [B, 480·(F + 1)]
    samples: Tensor  # [B, DELAY + 480·F], from DELAY samples before the chunk's first frame
    phase: Tensor  # [B], for the next chunk


class Vocoder(nn.Module):
    def __init__(self, config: VocoderConfig) -> None:
        super().__init__()
        self.config = config
        self.pitch = PitchPredictor(config.f0_width)
        self.mix = nn.Linear(source.HARMONICS, 1)
        self.shaper = shaped_source.FilterPredictor() if config.shaped_source else None
        self.conv_pre = Conv(MEL_BINS, config.width, LOOKAHEAD_FRAMES + 1)
        self.stages = nn.ModuleList(Stage(config, index, per_frame) for index, per_frame in enumerate((8, 40, 120)))
        self.conv_post = Conv(config.width >> len(RATES), 2 * source.BINS, 7)
        self._fouriers: dict[torch.device, source.Fourier] = {}

    def forward(
        self, mel: Tensor, phase: Tensor, noise: Tensor, carry: Carry, synthesize: Synthesize | None = None
    ) -> VocoderOutput:
        """mel [B, F + LOOKAHEAD_FRAMES, 80], zero past a stream's end; phase [B]; noise [B, F + 1, 480, 9]."""
        f0 = self.pitch(mel, carry)
        phases = source.accumulate_phase(f0, phase)
        excitation = self.excite(mel, f0, phases, noise, carry)
        samples = self.decode(mel, excitation, carry, synthesize)
        return VocoderOutput(f0, excitation, samples, phases.gather(1, carry.count[:, None])[:, 0])

    def excite(self, mel: Tensor, f0: Tensor, phases: Tensor, noise: Tensor, carry: Carry) -> Tensor:
        if self.shaper:
            sounds = shaped_source.pulses_and_hiss(f0[..., None], source.cycles_of(f0, phases), noise[..., 0])
            sounds = carry.extend(sounds, shaped_source.REACH, SAMPLES_PER_FRAME)
            cepstra, voice = self.shaper(carry.extend(mel, shaped_source.FRAMES_BEFORE, 1))
            return shaped_source.filtered(sounds, shaped_source.evened(cepstra), voice)
        mixed = (source.harmonics(f0, phases, noise, self.config) * self.mix.weight[0]).sum(-1) + self.mix.bias
        return mixed.tanh().flatten(1)

    def decode(self, mel: Tensor, excitation: Tensor, carry: Carry, synthesize: Synthesize | None = None) -> Tensor:
        """Another back end may stand in for `synthesize`. The clamp stays here, since theirs can swallow a NaN."""
        return (synthesize or self.synthesize)(mel, excitation, carry).clamp(-0.99, 0.99)

    def synthesize(self, mel: Tensor, excitation: Tensor, carry: Carry) -> Tensor:
        if mel.device not in self._fouriers:
            self._fouriers[mel.device] = source.Fourier(mel.device)
        fourier = self._fouriers[mel.device]
        spectrum = fourier.transform(_pad_source(excitation, carry))
        x = self.conv_pre(mel)
        for stage in self.stages:
            x = stage(x, spectrum, carry)
        x = self.conv_post(carry.extend(functional.leaky_relu(x), self.conv_post.reach, COLUMNS_PER_FRAME))
        magnitude, angle = x[..., : source.BINS].exp().clamp(max=100), x[..., source.BINS :].sin()
        real, imaginary = magnitude * angle.cos(), magnitude * angle.sin()
        if self.config.shaped_source:  # they are then a gain on the source's own spectrum
            a, b = spectrum.split(source.BINS, 2)
            real, imaginary = real * a - imaginary * b, real * b + imaginary * a
        columns = carry.extend(torch.cat([real, imaginary], 2), 2, COLUMNS_PER_FRAME)
        number = torch.arange(-2, columns.shape[1] - 2, device=mel.device)
        present = (number <= carry.advance(COLUMNS_PER_FRAME)[:, None]) & ((number >= 0) | ~carry.first[:, None])
        # Column -2 is centred 8 samples before the chunk, so the overlap-add starts 16 before it.
        return fourier.inverse(columns, present)[:, source.FFT - DELAY : -_EDGE]


def _pad_source(excitation: Tensor, carry: Carry) -> Tensor:
    """The chunk's source with half a window on each side: its neighbours, or a reflection at a stream's ends."""
    joined = carry.extend(excitation[..., None], _EDGE, SAMPLES_PER_FRAME)
    at = torch.arange(-_EDGE, excitation.shape[1] - SAMPLES_PER_FRAME + _EDGE, device=joined.device)
    at = torch.where(carry.first[:, None], at.abs(), at)
    end = carry.advance(SAMPLES_PER_FRAME)[:, None] - 1
    at = torch.where(carry.last[:, None] & (at > end), (2 * end - at).clamp(min=0), at)
    return take_columns(joined, at + _EDGE)[..., 0]
