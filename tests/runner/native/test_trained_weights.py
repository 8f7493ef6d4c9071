"""The native kernels on trained weights, which have outliers."""

import pytest
import torch

from benchmarks import trained_weights
from cosyserve.runner.platforms import choose_platform

pytestmark = pytest.mark.heavy


@torch.no_grad()
def test_a_trained_lm_is_within_twice_bfloat16_s_error():
    errors = trained_weights.lm_errors(choose_platform("cpu"))
    assert 1e-3 < errors["auto"] < 2 * errors["bfloat16"]


@pytest.mark.parametrize("measure", [trained_weights.text_encoder_errors, trained_weights.speech_encoder_errors])
@torch.no_grad()
def test_a_trained_encoder_keeps_a_cosine_of_0_9995(measure):
    errors = measure(choose_platform("cpu"))
    assert 1e-3 < errors["auto"] <= errors["int8"]
    assert (1 - errors["auto"] ** 2) ** 0.5 > 0.9995
