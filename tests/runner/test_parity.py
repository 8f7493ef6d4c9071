"""The runners compute what upstream computes. COSYSERVE_REFERENCE names another reference folder."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from cosyserve.audio import features
from cosyserve.audio.clips import read_bundled_clip
from tests.parity import TOLERANCES, beyond_tolerance, measure
from tests.support import CPU, DATA, SMALL, error, reference_folder


@pytest.fixture(scope="module")
def errors():
    return measure(reference_folder(), CPU)


def test_every_key_of_the_reference_is_checked(errors):
    assert errors.keys() == TOLERANCES.keys()


@pytest.mark.parametrize("key", TOLERANCES)
def test_float32_matches_upstream(errors, key):
    assert errors[key] <= TOLERANCES[key]


def test_static_buffers_match_upstream():
    errors = measure(SMALL, replace(CPU, static=True))
    assert beyond_tolerance(errors) == {}


def test_bfloat16_stays_close_and_keeps_the_vocoder_exact():
    errors = measure(SMALL, replace(CPU, dtype=torch.bfloat16))
    assert 1e-4 < errors["lm_logits"] < 3e-2
    assert 1e-4 < errors["flow_mel_chunked"] < 1e-2
    assert errors["vocoder_source"] < 1e-3 and errors["vocoder_wav"] < 1e-3


def test_enrolment_features_match_upstream():
    samples, rate = read_bundled_clip(DATA / "clip.wav")
    audio, expected = torch.from_numpy(samples), load_file(DATA / "clip_features.safetensors")
    narrow = features.at_rate(audio, rate, 16000)
    assert error(features.prompt_mel(audio), expected["mel"]) < 1e-4
    assert error(features.tokenizer_input(narrow), expected["tokenizer_input"]) < 1e-4
    assert error(features.speaker_input(narrow), expected["speaker_input"]) < 1e-4
