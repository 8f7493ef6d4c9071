"""The three views of a clip that enrolment needs. Each takes mono samples [N] at its own rate.

Upstream makes them with torchaudio, whose wheels can't be imported beside a CPU-only torch.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

ENROLMENT_RATE = 16000
_ZERO_CROSSINGS = 6
_ROLL_OFF = 0.99


def at_rate(samples: Tensor, rate: int, new_rate: int) -> Tensor:
    """Resampled as the real model's prompts were: by a short sinc under a Hann window."""
    if rate == new_rate:
        return samples
    band = _ROLL_OFF * min(1, new_rate / rate)
    reach, phases = math.ceil(_ZERO_CROSSINGS / band), new_rate // math.gcd(rate, new_rate)
    offsets = torch.arange(phases, dtype=torch.float64) * rate % new_rate / new_rate
    lobes = (band * (torch.arange(-reach, reach + 1) - offsets[:, None])).clamp(-_ZERO_CROSSINGS, _ZERO_CROSSINGS)
    filters = (band * lobes.sinc() * (lobes * math.pi / (2 * _ZERO_CROSSINGS)).cos().square()).to(samples)
    windows = functional.pad(samples, (reach, reach)).unfold(0, 2 * reach + 1, 1)
    outputs = torch.arange(-(-len(samples) * new_rate // rate), device=samples.device)
    return torch.cat([(windows[at * rate // new_rate] * filters[at % phases]).sum(1) for at in outputs.split(1 << 15)])


def _triangles(points: Tensor, edges: Tensor) -> Tensor:
    """[len(edges) - 2, len(points)]: each rises from one edge to 1 at the next, and falls to the one after."""
    low, peak, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    return torch.minimum((points - low) / (peak - low), (high - points) / (high - peak)).clamp(min=0)


def _power(samples: Tensor, size: int, hop: int, center: bool) -> Tensor:
    window = torch.hann_window(size, device=samples.device)
    return torch.stft(samples, size, hop, window=window, center=center, return_complex=True).abs().square()


def _to_mel(spectrum: Tensor, bins: int, rate: int) -> Tensor:
    """Slaney's scale, which is linear up to 15 mels at 1 kHz, with filters of equal area."""
    step = math.log(6.4) / 27
    mels = torch.linspace(0, 15 + math.log(rate / 2000) / step, bins + 2, dtype=torch.float64)
    edges = torch.where(mels < 15, mels * 1000 / 15, 1000 * ((mels - 15) * step).exp())
    filters = _triangles(torch.linspace(0, rate / 2, len(spectrum)), edges) * 2 / (edges[2:] - edges[:-2])[:, None]
    return filters.to(spectrum) @ spectrum


def prompt_mel(samples: Tensor) -> Tensor:
    """[frames, 80] at 50 frames a second, from 24 kHz."""
    padded = functional.pad(samples[None], (720, 720), mode="reflect")[0]
    return _to_mel((_power(padded, 1920, 480, False) + 1e-9).sqrt(), 80, 24000).clamp(min=1e-5).log().T


def tokenizer_input(samples: Tensor) -> Tensor:
    """Whisper's log-mel, [128, frames] at 100 frames a second, from 16 kHz."""
    logs = _to_mel(_power(samples, 400, 160, True)[:, :-1], 128, ENROLMENT_RATE).clamp(min=1e-10).log10()
    return (torch.maximum(logs, logs.max() - 8) + 4) / 4


def speaker_input(samples: Tensor) -> Tensor:
    """Kaldi's filter bank minus its mean over time, [frames, 80], from 16 kHz."""
    frames = samples.unfold(0, 400, 160)
    frames = frames - frames.mean(1, keepdim=True)
    frames = frames - 0.97 * torch.cat([frames[:, :1], frames[:, :-1]], 1)
    window = torch.hann_window(400, periodic=False, device=samples.device) ** 0.85
    power = torch.fft.rfft(frames * window, 512).abs().square()
    mels = torch.linspace(0, ENROLMENT_RATE / 2, power.shape[1], dtype=torch.float64).div(700).log1p()
    filters = _triangles(mels, torch.linspace(math.log1p(20 / 700), float(mels[-1]), 82, dtype=torch.float64))
    bank = (power @ filters.T.to(power)).clamp(min=torch.finfo(torch.float32).eps).log()
    return bank - bank.mean(0)
