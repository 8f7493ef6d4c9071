"""The two sources that a model's settings can choose, and upstream has not."""

import itertools
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from cosyserve.assets import ASSETS
from cosyserve.audio.decode import decode
from cosyserve.audio.features import prompt_mel
from cosyserve.models import shaped_source, source
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.config import VocoderConfig
from cosyserve.models.ops import Ops
from cosyserve.models.vocoder import DELAY, LOOKAHEAD_FRAMES, Carry, Vocoder
from tests.support import error

SMALL = VocoderConfig(32, 8, block_kernels=(3,), block_dilations=((1,),), voiced_threshold=50.0)
FRAMES = 50


def excitation(vocoder, mel, f0, cuts=(0, FRAMES)):
    """Made a chunk at a time, each with the frame that it looks ahead to."""
    phases, noise = source.accumulate_phase(f0, torch.zeros(1, dtype=torch.int64)), source.noise_table(FRAMES + 1)[None]
    before, pieces, no = None, [], torch.tensor([False])
    for a, b in itertools.pairwise(cuts):
        carry, own = Carry(before, torch.tensor([b - a]), no, no, Ops()), slice(a, b + 1)
        made = vocoder.excite(mel[:, a : b + LOOKAHEAD_FRAMES], f0[:, own], phases[:, a : b + 2], noise[:, own], carry)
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
    vocoder, mel = Vocoder(replace(SMALL, **{setting: True})), torch.randn(1, FRAMES + LOOKAHEAD_FRAMES, 80) - 5
    f0 = (80 + 200 * torch.rand(1, FRAMES + 1)) * (torch.rand(1, FRAMES + 1) < 0.7)
    assert error(excitation(vocoder, mel, f0, (0, 1, 2, 5, 31, FRAMES)), excitation(vocoder, mel, f0)) < 1e-4


def shaped(hertz, voice, cepstrum):
    """A second of one pitch through one filter."""
    f0, noise = torch.full((1, FRAMES + 1), hertz), source.noise_table(FRAMES + 1)[None, ..., 0]
    cycles = source.cycles_of(f0, source.accumulate_phase(f0, torch.zeros(1, dtype=torch.int64)))
    sounds = functional.pad(shaped_source.pulses_and_hiss(f0[..., None], cycles, noise), (0, 0, shaped_source.REACH, 0))
    filters = 2 * (FRAMES + 1)
    return shaped_source.filtered(sounds, cepstrum.expand(1, filters, -1), torch.full((1, filters), voice))[0, :24000]


def share_at_harmonics(samples, hertz):
    power = spectrum(samples - samples.mean())[:1250].square()
    return power[(torch.arange(1250) + 2) % hertz < 5].sum() / power.sum()


def test_a_voiced_source_has_its_power_at_the_harmonics():
    torch.manual_seed(0)
    vocoder, flat = Vocoder(replace(SMALL, continuous_phase=True)), torch.zeros(shaped_source.LAGS)
    sines = excitation(vocoder, torch.zeros(1, FRAMES + LOOKAHEAD_FRAMES, 80), torch.full((1, FRAMES + 1), 130.0))
    assert share_at_harmonics(sines, 130) > 0.97
    assert share_at_harmonics(shaped(130.0, 10.0, flat), 130) > 0.97
    assert share_at_harmonics(shaped(130.0, -10.0, flat), 130) < 0.1


@pytest.mark.parametrize(
    ("formant", "f0", "voice"), [(780, 130.0, 10), (2600, 130.0, 10), (1500, 250.0, 10), (4000, 250.0, -10)]
)
def test_a_shaped_source_has_its_filters_formant_and_level(formant, f0, voice):
    lags = torch.arange(shaped_source.LAGS)
    cepstrum = 2 * 0.97**lags * (2 * torch.pi * formant / 24000 * lags).cos() / lags  # of a pair of poles
    cepstrum[0] = -3
    samples = shaped(f0, float(voice), cepstrum)
    assert abs(spectrum(samples).argmax() - formant) < 100
    assert samples.std().log() == pytest.approx(-3, abs=0.15)


@pytest.mark.parametrize("voice", ["ljspeech", "john"])
@torch.no_grad()
def test_the_starters_vocoder_makes_a_clips_mel_into_a_sound_with_that_mel(voice):
    mel = prompt_mel(torch.from_numpy(decode((ASSETS / "voices" / f"{voice}.wav").read_bytes(), 60)[0]))
    vocoder, yes = open_checkpoint("starter").load_vocoder(torch.device("cpu"), torch.float32), torch.tensor([True])
    carry, noise = Carry(None, torch.tensor([len(mel)]), yes, yes, Ops()), source.noise_table(len(mel) + 1)[None]
    padded = functional.pad(mel, (0, 0, 0, LOOKAHEAD_FRAMES))[None]
    samples = vocoder(padded, torch.zeros(1, dtype=torch.int64), noise, carry).samples[0, DELAY:]
    both = torch.stack([prompt_mel(samples), mel])[:, mel.mean(1) > -7, :76]  # the teachers stop at 11 kHz
    assert torch.corrcoef(both.flatten(1))[0, 1] > 0.9  # the valleys between formants are deepened on purpose
    assert (both.logsumexp(2).diff(dim=0) - 0.15).abs().mean() < 0.4  # the recipe makes it that much quieter
    assert samples.abs().max() < 0.99
