"""Each fused step equals torch's in float32, at the real model's widths and in each of its tiles."""

import copy
import itertools
import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from cosyserve.models.conv import Conv
from cosyserve.models.ops import Branch, Ops
from cosyserve.options import EngineOptions
from cosyserve.runner.kernel_set import kernels_for
from cosyserve.runner.lane import Lane
from tests.attention import watched_error
from tests.crowd import assert_same, run_with_mels, voice
from tests.support import CPU, ROOMY, build_loop, error, generating

pytestmark = pytest.mark.kernels


@pytest.fixture
def dtype(platform):
    """What they are offered in. The interpreter has no bfloat16 arithmetic."""
    return torch.bfloat16 if platform.is_gpu else torch.float32


@pytest.fixture
def fused(platform, dtype):
    from cosyserve.runner.kernels.fused import FusedOps

    return kernels_for(replace(platform, dtype=dtype)).fused if platform.is_gpu else FusedOps(1 << 20)


@pytest.fixture
def agree(platform, fused, record_property):
    def widened(value):
        if isinstance(value, Branch):
            return Branch(*map(widened, value))
        if isinstance(value, nn.Module):
            return copy.deepcopy(value).float()
        return value.float() if torch.is_tensor(value) and value.is_floating_point() else value

    def check(name, *arguments, rounded):
        """`rounded` is the tolerance on a GPU, whose products are bfloat16 or TF32."""
        ours = getattr(fused, name)(*arguments)
        with Lane(platform).active():
            torch.get_device_module(platform.device).synchronize()
            expected = getattr(Ops(), name)(*map(widened, arguments))
            platform.wait()
        pairs = [(ours, expected)] if torch.is_tensor(ours) else zip(ours, expected, strict=True)
        worst.append(max(error(one, other) for one, other in pairs if other is not None))
        assert worst[-1] < (rounded if platform.is_gpu else 1e-5)

    worst = []
    yield check
    record_property("error", max(worst, default=math.nan))


@pytest.fixture
def layer(randn, dtype):
    def layer(module, dtype=dtype):
        module.weight.data = randn(*module.weight.shape, dtype=dtype) / module.weight[0].numel() ** 0.5
        if module.bias is not None:
            module.bias.data = randn(len(module.bias), dtype=dtype)
        return module.requires_grad_(False)

    return layer


def sizes(platform, on_gpu, interpreted):
    return on_gpu if platform.is_gpu else interpreted


def test_the_lms_bridges(platform, agree, randn, layer):
    width, hidden = sizes(platform, (896, 4864), (144, 400))
    out, down = (layer(nn.Linear(depth, width, bias=False)) for depth in (width, hidden))
    qkv, gate_up = layer(nn.Linear(width, width + 256)), layer(nn.Linear(width, 2 * hidden, bias=False))
    for rows in sizes(platform, (1, 12, 24, 48, 96, 192, 384), (3, 70)):
        x, weight = randn(rows, width, dtype=torch.float32) * (1 + randn(rows, 1).abs()), 1 + randn(width) / 4
        agree("rms_bridge", x, Branch(randn(rows, hidden), down), weight, 1e-6, qkv, rounded=1e-2)
        agree("rms_bridge", x, Branch(randn(rows, width), out), weight, 1e-6, gate_up, True, rounded=1e-2)


def test_the_flows_bridges(platform, agree, randn, layer):
    width = sizes(platform, 1024, 192)
    qkv, out, up, last = (layer(nn.Linear(width, size)) for size in (3 * width, width, 2 * width, 80))
    down = layer(nn.Linear(2 * width, width))
    for rows in sizes(platform, (2, 4, 8, 16, 32, 64), (3,)):
        x = randn(rows, 50, width, dtype=torch.float32) + randn(rows, 50, 1)  # whose means aren't zero
        modulations = randn(3, 3, width, dtype=torch.float32)
        agree("layer_bridge", x, Branch(randn(rows, 50, width), out), modulations[0], up, True, rounded=1e-2)
        for linear, modulation in zip((qkv, qkv, last), modulations, strict=True):
            agree("layer_bridge", x, Branch(randn(rows, 50, 2 * width), down), modulation, linear, rounded=1e-2)


def test_the_flows_convolution(platform, agree, randn, layer):
    width, groups = sizes(platform, (1024, 16), (128, 2))
    conv = layer(Conv(width, width, 31, groups=groups))
    for rows in sizes(platform, (2, 16, 64), (3,)):
        joined = randn(rows, 80, width)
        joined[0] *= 30  # far into Mish's straight ends
        agree("conv_mish", conv, joined, rounded=1e-2)


@pytest.mark.parametrize(("width", "per_frame"), [(256, 8), (128, 40), (64, 120)])
def test_the_vocoders_convolutions(platform, agree, randn, layer, width, per_frame):
    def exact(*shape):
        return randn(*shape, dtype=torch.float32)

    length = sizes(platform, 54 * per_frame + 1, 37)
    shapes = [(3, 5, 2, False), (sizes(platform, 11, 2), 1, 50, True)]
    for rows, (taps, dilation, reach, adds) in itertools.product(sizes(platform, (1, 4, 32), (3,)), shapes):
        conv = layer(Conv(width, width, taps, dilation=dilation), torch.float32)
        advance = torch.tensor([length, 0, 8, length - 1] * 8, device=platform.device)[:rows]
        x, history = exact(rows, length, width) if adds else None, exact(rows, 64, width)[:, 5 : 5 + reach]
        joined, alpha = exact(rows, conv.reach + length, width), exact(width).abs() + 0.5
        agree("conv_extend", conv, joined, x, history, advance, alpha, rounded=3e-3)


@pytest.mark.heavy
def test_a_request_through_them_equals_torchs(platform, fused, small, monkeypatch):
    """On a GPU, test_served and the trial at start-up show this, at full size."""
    if platform.is_gpu:
        pytest.skip("only the interpreter runs them in exact float32")
    monkeypatch.setattr("cosyserve.runner.kernels.ops.TritonOps", lambda: fused)
    loops = (build_loop(small, which, EngineOptions(flow_steps=1), ROOMY) for which in (platform, CPU))
    assert_same(*(run_with_mels(loop, monkeypatch, generating(voice(small, 26), 3, inputs=4))[0] for loop in loops))


@pytest.mark.heavy
@pytest.mark.parametrize("is_fused", [False, True], ids=["plain", "fused"])
def test_watched_heads_give_a_plain_pass_s_attention(platform, fused, small, prompt, monkeypatch, is_fused):
    if is_fused and platform.is_gpu:
        pytest.skip("only the interpreter runs them in exact float32")
    if is_fused:
        monkeypatch.setattr("cosyserve.runner.kernels.ops.TritonOps", lambda: fused)
    assert watched_error(build_loop(small, platform, limits=ROOMY), small, prompt, tokens=2) < 1e-4
