"""The two sources that a model's settings can choose, and upstream has not."""

import itertools
from dataclasses import replace

import pytest
import torch

from cosyserve.audio.features import prompt_mel
from cosyserve.models import source
from cosyserve.models.config import VocoderConfig
from cosyserve.models.ops import Ops
from cosyserve.models.vocoder import Carry, Vocoder
from tests.support import error

SMALL = VocoderConfig(32, 8, block_kernels=(3,), block_dilations=((1,),), voiced_threshold=50.0)
FRAMES = 50


def excitation(vocoder, mel, f0, cuts=(0, FRAMES)):
    """Made a chunk at a time, each with the frame that it looks ahead to."""
    phases, noise = source.accumulate_phase(f0, torch.zeros(1, dtype=torch.int64)), source.noise_table(FRAMES + 1)[None]
    before, pieces, no = None, [], torch.tensor([False])
    for a, b in itertools.pairwise(cuts):
        carry, own = Carry(before, torch.tensor([b - a]), no, no, Ops()), slice(a, b + 1)
        made = vocoder.excite(mel[:, own], f0[:, own], phases[:, a : b + 2], noise[:, own], carry)
        pieces.append(made[0, : 480 * (b - a) + 8].detach())  # the STFT reads 8 samples of the next frame
        before = carry.after
    assert all(torch.allclose(one[-8:], two[:8], atol=1e-4) for one, two in itertools.pairwise(pieces))
    return torch.cat([piece[:-8] for piece in pieces])


def spectrum(samples):
    """In steps of 1 Hz."""
    return torch.fft.rfft(samples * torch.hann_window(len(samples))).abs()


@pytest.mark.parametrize("setting", ["continuous_phase", "shaped_source"])
def test_a_source_is_the_same_in_chunks_of_any_length(setting):
    torch.manual_seed(0)
    vocoder, mel = Vocoder(replace(SMALL, **{setting: True})), torch.randn(1, FRAMES + 1, 80) - 5
    f0 = (80 + 200 * torch.rand(1, FRAMES + 1)) * (torch.rand(1, FRAMES + 1) < 0.7)
    assert error(excitation(vocoder, mel, f0, (0, 1, 2, 5, 31, FRAMES)), excitation(vocoder, mel, f0)) < 1e-4


@pytest.mark.parametrize("setting", ["continuous_phase", "shaped_source"])
def test_a_voiced_source_has_its_power_at_the_harmonics(setting):
    torch.manual_seed(0)
    vocoder = Vocoder(replace(SMALL, **{setting: True}))
    samples = excitation(vocoder, torch.zeros(1, FRAMES + 1, 80), torch.full((1, FRAMES + 1), 130.0))
    power = spectrum(samples - samples.mean())[:1250].square()
    assert power[(torch.arange(1250) + 2) % 130 < 5].sum() > 0.97 * power.sum()


@pytest.mark.parametrize(("formant", "f0"), [(780, 130.0), (2600, 130.0), (1500, 250.0), (4000, 0.0)])
def test_a_shaped_source_has_the_mels_formant_at_one_level(formant, f0):
    torch.manual_seed(0)
    hiss = torch.fft.rfft(torch.randn(480 * (FRAMES + 1)))
    mel = prompt_mel(torch.fft.irfft(hiss / (1 + ((torch.linspace(0, 12000, len(hiss)) - formant) / 100) ** 2) ** 0.5))
    vocoder, pitch = Vocoder(replace(SMALL, shaped_source=True)), torch.full((1, FRAMES + 1), f0)
    loud, quiet = (excitation(vocoder, mel[None] + level, pitch) for level in (0, -6))
    assert abs(spectrum(loud).argmax() - formant) < 100
    assert error(quiet, loud) < 1e-3
    assert 0.1 < loud.std() < 0.4
