"""Packed and int8 matrix products on a CPU."""

import platform
from dataclasses import replace

import pytest
import torch
from torch import nn

from cosyserve.runner import linear
from cosyserve.runner.linear import Int8Linear, PackedLinear, TwoDigitInt8Linear, pack_linears
from tests.parity import beyond_tolerance, measure
from tests.support import CPU, SMALL, error, record_calls

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="oneDNN's x86 kernels")


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return nn.Linear(1024, 512).requires_grad_(False)


def test_packed_weights_match_upstream(monkeypatch):
    monkeypatch.setattr(linear, "MIN_PACKED_WEIGHTS", 0)
    calls = record_calls(monkeypatch, PackedLinear, "forward", lambda *_: None)
    assert beyond_tolerance(measure(SMALL, CPU)) == {}
    assert calls


def test_int8_stays_close_to_upstream():
    errors = measure(SMALL, replace(CPU, int8=True))
    assert 1e-4 < errors["lm_logits"] < 3e-2
    assert 1e-4 < errors["flow_mel_chunked"] < 2e-2


@pytest.mark.parametrize("kind", [Int8Linear, TwoDigitInt8Linear])
def test_an_outlier_coarsens_only_its_own_token_or_channel(layer, kind):
    x = torch.randn(6, 1024)
    x[0, 7], x[1], layer.weight[3, 9] = 1e4, torch.nan, 1e3
    ours, expected = kind(layer)(x), layer(x)
    assert error(ours[2:, 4:], expected[2:, 4:]) < 2.5e-2
    assert ours[1].isnan().all(), "a NaN must not be quantised into a number"


def test_two_digits_keep_the_small_inputs_beside_an_outlier(layer):
    x = torch.randn(4, 1024)
    x[:, 7], layer.weight[:, 7] = 200, 0
    assert error(TwoDigitInt8Linear(layer)(x), layer(x)) < 1.5e-2
    assert error(Int8Linear(layer)(x), layer(x)) > 0.2


@pytest.mark.parametrize("kind", [Int8Linear, TwoDigitInt8Linear])
def test_int8_does_not_overflow_at_full_scale(layer, kind):
    layer.weight.fill_(0.5)
    x = torch.tensor([[1.0], [-1.0], [0.0]]).expand(3, 1024)
    assert error(kind(layer)(x), layer(x)) < 1e-5


def test_without_onednn_the_fallback_is_logged(layer, monkeypatch, caplog):
    def missing(*_):
        raise RuntimeError("no kernel")

    monkeypatch.setattr(PackedLinear, "forward", missing)
    layers = nn.ModuleList([nn.Sequential(layer)])
    pack_linears(layers, CPU)
    assert layers[0][0] is layer
    assert "Plain matrix products" in caplog.text
