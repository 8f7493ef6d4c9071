"""A source for a very small vocoder: pulses and noise that already carry the speech's formants.

A network that small soon learns a sound's level and slope, but leaves its formants blurred. Here a second one, which
runs once a frame, reads a filter and a share of voice from the mel. The vocoder's output is a gain on this source.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from cosyserve.models.config import MEL_BINS, SAMPLE_RATE, SAMPLES_PER_FRAME
from cosyserve.models.conv import Conv

HOP = SAMPLES_PER_FRAME // 2  # samples between filters
SIZE = 1024
REACH = SIZE - HOP  # samples before a frame that its sound depends on
LAGS = 128
FRAMES_BEFORE = 14  # of mel, that a frame's filters depend on
MEL_MEAN, MEL_SPREAD = -5.5, 2.5
_COARSE_LAGS = 4  # level and slope
_LOWEST, _TOP = 50, 11000  # Hz


class FilterPredictor(nn.Module):
    def __init__(self, width: int = 192) -> None:
        super().__init__()
        self.ahead = Conv(MEL_BINS, width, 6)
        self.convs = nn.ModuleList(Conv(width, width, 3) for _ in range(6))
        self.head = nn.Linear(width, 2 * (LAGS + 1))

    def forward(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        """For each HOP of F frames, a minimum-phase filter's cepstrum [B, 2·F, LAGS], and the voice's logit [B, 2·F].

        In place of lag 0 stands the log of the sound's level.
        mel has FRAMES_BEFORE frames before those, and three after. Where a stream has none, it is zero.
        """
        x = self.ahead((mel - MEL_MEAN) / MEL_SPREAD)
        for conv in self.convs:
            x = x[:, conv.reach :] + conv(functional.gelu(x))
        found = self.head(x).reshape(len(x), -1, LAGS + 1)
        return found[..., :LAGS] / (1 + torch.arange(LAGS, device=x.device)).sqrt(), found[..., LAGS]


def pulses_and_hiss(f0: Tensor, cycles: Tensor, noise: Tensor) -> Tensor:
    """[B, 480·F, 2], each of unit power, from f0 [B, F, 1], and each sample's phase and uniform noise [B, F, 480]."""
    f0 = f0.clamp(min=_LOWEST)
    turn, count = cycles - cycles.round(), 2 * (_TOP / f0).floor() + 1
    pulses = (count * torch.sinc(count * turn) / torch.sinc(turn) - 1) * (f0 / SAMPLE_RATE).sqrt()
    return torch.stack([pulses, (noise - 0.5) * math.sqrt(12)], 3).flatten(1, 2)


def evened(cepstra: Tensor) -> Tensor:
    """With half of the level and the slope taken out. The rest of the vocoder puts them back."""
    lag = torch.arange(LAGS, device=cepstra.device)
    return torch.where(lag < _COARSE_LAGS, cepstra / 2, cepstra) - 0.35 * (lag == 0)  # so speech has a level near 0.2


def log_level(log_gains: Tensor) -> Tensor:
    """Of the sound that filters [..., bins] make of unit noise."""
    return ((2 * log_gains).logsumexp(-1, True) - math.log(log_gains.shape[-1])) / 2


def filtered(sounds: Tensor, cepstra: Tensor, voice: Tensor) -> Tensor:
    """[B, 480·F], from `pulses_and_hiss` with REACH samples before it, and a FilterPredictor's output.

    One filter fades into the next, so the last HOP samples are left silent.
    """
    pulses, hiss = torch.fft.rfft(sounds.unfold(1, SIZE, HOP)).unbind(2)
    kilohertz = torch.linspace(0, SAMPLE_RATE / 2000, SIZE // 2 + 1, device=sounds.device)
    breath = 0.75 * (3 * (kilohertz - 1.5)).sigmoid()  # the noise's share of a voice's amplitude
    periodic = voice.sigmoid()[..., None] * (1 - breath.square())
    no_rumble = (kilohertz / 0.3).clamp(max=1).square()
    mixed = pulses * periodic.sqrt() + hiss * ((1 - periodic).sqrt() * no_rumble)
    logs = torch.fft.rfft(cepstra, SIZE)
    response = (logs + (cepstra[..., :1] - log_level(logs.real))).exp()
    before, after = torch.fft.irfft(mixed * response)[..., -2 * HOP :].chunk(2, 2)
    fade = torch.arange(HOP, device=sounds.device) / HOP
    return functional.pad(after[:, :-1].lerp(before[:, 1:], fade).flatten(1), (0, HOP))
