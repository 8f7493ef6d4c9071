"""A source for a very small vocoder: pulses and noise that already carry the mel's formants.

A network that small soon learns a sound's level and slope, but leaves its formants blurred. This has no weights.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from cosyserve.models.config import MEL_BINS, SAMPLE_RATE, SAMPLES_PER_FRAME

_RINGING = 576  # samples that a filter's response may last
_HALF = SAMPLES_PER_FRAME // 2
REACH = _RINGING + 3 * _HALF  # samples before a frame that its sound depends on
_SIZE = 1024
_LAGS = 128
_COARSE_LAGS = 4  # level and slope, which are left to the network
_DEPTH = 1.6  # formants are deepened, since the flow and the mel's window both blur them
_TOP = 11000  # Hz
_LEVEL = 0.2


def pulses(f0: Tensor, cycles: Tensor) -> Tensor:
    """Of unit power, with every harmonic below _TOP in phase."""
    turn, count = cycles - cycles.round(), 2 * (_TOP / f0).floor() + 1
    return (count * torch.sinc(count * turn) / torch.sinc(turn) - 1) * (f0 / SAMPLE_RATE).sqrt()


def flat(f0: Tensor, cycles: Tensor, noise: Tensor, threshold: float) -> Tensor:
    """[B, F, 480], from f0 [B, F, 1], and each sample's phase and uniform noise. A voice has some breath on top."""
    hiss = (noise - 0.5) * math.sqrt(12)
    voice = pulses(f0.clamp(min=threshold), cycles) + 0.35 * (hiss - hiss.roll(1, 2))
    return _LEVEL * torch.where(f0 > threshold, voice, hiss)


def formants(mel: Tensor, f0: Tensor, threshold: float) -> Tensor:
    """The cepstrum [B, F, _LAGS] of each frame's minimum-phase filter, without the ripple that its harmonics make."""
    kilohertz = torch.linspace(0, SAMPLE_RATE / 2000, _SIZE // 2 + 1, device=mel.device)
    mels = torch.where(kilohertz < 1, 15 * kilohertz, 15 + kilohertz.log() * (27 / math.log(6.4)))  # Slaney's scale
    place = (mels / mels[-1] * (MEL_BINS + 1) - 1).clamp(0, MEL_BINS - 1.001)
    levels, below = (mel - mel.amax(2, keepdim=True)).exp(), place.long()
    spectrum = levels[..., below].lerp(levels[..., below + 1], place.frac())
    lag = torch.arange(_SIZE, device=mel.device)
    periods = torch.minimum(lag, _SIZE - lag) * torch.where(f0 > threshold, f0, 150) / SAMPLE_RATE
    smooth = torch.fft.rfft(torch.fft.irfft(spectrum) * (-3 * periods.square()).exp()).real
    cepstrum = torch.fft.irfft((smooth.abs() + 1e-4).log())[..., :_LAGS]
    return cepstrum * (2 * _DEPTH) * (lag[:_LAGS] >= _COARSE_LAGS)


def filtered(sound: Tensor, cepstra: Tensor) -> Tensor:
    """[B, 480·F] from sound [B, REACH + 480·F] and cepstra [B, 1 + F, _LAGS], which begin a frame early.

    One filter fades into the next between the frames' centres, so the last half frame is left silent.
    """
    size = _RINGING + 2 * SAMPLES_PER_FRAME
    pieces = functional.pad(sound, (0, _HALF)).unfold(1, size, SAMPLES_PER_FRAME)
    logs = torch.fft.rfft(cepstra, size)
    response = (logs - (2 * logs.real).exp().mean(2, keepdim=True).log() / 2).exp()  # of unit power
    before, after = torch.fft.irfft(torch.fft.rfft(pieces) * response)[..., _RINGING:].chunk(2, 2)
    fade = torch.arange(SAMPLES_PER_FRAME, device=sound.device) / SAMPLES_PER_FRAME
    return functional.pad(after[:, :-1].lerp(before[:, 1:], fade).flatten(1)[:, _HALF:], (0, _HALF))
