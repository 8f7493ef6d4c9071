"""The teachers' speech made again from the vocoder's own phase and noise, so that waveforms can be compared.

A recording's pitch pulses and noise fall where the vocoder can't know. A loss can then compare only magnitudes, which
a small vocoder meets with a buzz. Here the pulses and the noise are the source's, and pass through the recording's
filter as WORLD measures it.
"""

import pyworld
import torch
from torch import Tensor
from torch.nn import functional

from cosyserve.models.config import SAMPLE_RATE
from cosyserve.models.shaped_source import pulses

HOP = 240  # samples between filters
SIZE = 1024
_DELAY = 12  # samples, so that a causal network has seen a pulse in its source before it must sound it
_SHARPENING = 0.2


def measure(audio: Tensor) -> tuple[Tensor, Tensor]:
    """Each 20 ms frame's F0, which is 0 if none of it is voiced; and a filter every HOP samples.

    The filters are [2·frames, 2, bins]: the log of the gain, and the noise's share of the amplitude.
    """
    wave = audio.double().cpu().numpy()
    rough, times = pyworld.dio(wave, SAMPLE_RATE, f0_floor=65, f0_ceil=500, frame_period=5)
    pitch = pyworld.stonemask(wave, rough, times, SAMPLE_RATE)[: len(wave) * 2 // HOP]
    at = pitch[::2].copy(), times[: len(pitch) : 2].copy()
    gain = torch.from_numpy(pyworld.cheaptrick(wave, *at, SAMPLE_RATE, fft_size=SIZE)).log() / 2
    noisy = torch.from_numpy(pyworld.d4c(wave, *at, SAMPLE_RATE, fft_size=SIZE))
    heard = noisy[:, 0] < 0.5  # D4C finds no voice in some frames that have a pitch
    quarters = (torch.from_numpy(pitch) * heard.repeat_interleave(2)).view(-1, 4)
    f0 = quarters.sum(1) / quarters.count_nonzero(1).clamp(min=1)
    if heard.any():  # so that a frame which is voiced in part is voiced throughout
        noisy[~heard] = noisy[heard].mean(0)
    return f0.float(), torch.stack([_sharpened(gain), noisy], 1).half()


def _sharpened(gain: Tensor) -> Tensor:
    """With deeper formants at the same power, since every stage from the teacher on blurs them."""
    lag = torch.fft.fftfreq(SIZE, 1 / SIZE).abs()
    deeper = torch.fft.rfft(torch.fft.irfft(gain) * (1 + _SHARPENING * ((lag >= 6) & (lag < 60)))).real
    return deeper + ((2 * gain).logsumexp(1, True) - (2 * deeper).logsumexp(1, True)) / 2


def resynthesise(filters: Tensor, f0: Tensor, cycles: Tensor, noise: Tensor) -> Tensor:
    """[B, N], from filters [B, N / HOP + 1, 2, bins] and each sample's f0 (0 if unvoiced), phase and unit noise."""
    voiced = f0 > 0
    parts = torch.stack([pulses(f0.clamp(min=50), cycles) * voiced, noise * voiced, noise * ~voiced])
    parts = functional.pad(parts, (HOP, HOP))
    pieces = parts.unfold(2, 2 * HOP, HOP) * torch.hann_window(2 * HOP, device=f0.device)
    periodic, breath, hiss = torch.fft.rfft(functional.pad(pieces, (_DELAY, 0)), SIZE)
    gain, noisy = filters.float().unbind(2)
    cepstrum = torch.fft.irfft(gain)[..., : SIZE // 2]
    cepstrum[..., 1:] *= 2  # folded forwards, which gives the minimum phase
    excitation = periodic * (1 - noisy.square()).clamp(min=0).sqrt() + breath * noisy + hiss
    sounds = torch.fft.irfft(excitation * torch.fft.rfft(cepstrum, SIZE).exp())
    length = SIZE + HOP * (sounds.shape[1] - 1)
    return functional.fold(sounds.mT, (1, length), (1, SIZE), stride=(1, HOP))[:, 0, 0, HOP : HOP + f0.shape[1]]
