"""torch's packed matrix products on a CPU."""

import platform

import pytest
import torch
from torch import nn

from cosyserve.runner import linear
from cosyserve.runner.linear import PackedLinear, pack_linears
from tests.parity import beyond_tolerance, measure
from tests.support import CPU, SMALL, record_calls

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


def test_without_onednn_the_fallback_is_logged(layer, monkeypatch, caplog):
    def missing(*_):
        raise RuntimeError("no kernel")

    monkeypatch.setattr(PackedLinear, "forward", missing)
    layers = nn.ModuleList([nn.Sequential(layer)])
    pack_linears(layers, CPU)
    assert layers[0][0] is layer
    assert "Plain matrix products" in caplog.text
