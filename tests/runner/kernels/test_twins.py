"""Each kernel equals its torch twin, at the real model's widths."""

import copy
from dataclasses import replace

import pytest
import torch

from cosyserve.models.config import FlowConfig, LmConfig
from cosyserve.models.flow import rotary_angles
from cosyserve.runner.flow_attention import FlowBatch
from cosyserve.runner.flow_pages import FlowPages
from cosyserve.runner.kernel_set import kernels_for
from cosyserve.runner.lm_attention import LmBatch
from tests.parity import beyond_tolerance, measure
from tests.support import SMALL, error

pytestmark = pytest.mark.kernels


@pytest.fixture
def agree(platform, dtype):
    """Runs a function with each set of kernels, and compares the tensors that it returns."""

    def check(function, tolerance=1e-5):
        results = [function(kernels_for(replace(platform, triton=triton))) for triton in (True, False)]
        for ours, twin in zip(*results, strict=True):
            assert ours.dtype == twin.dtype
            assert error(ours, twin) < (tolerance if dtype == torch.float32 else 1e-2)

    return check


@pytest.mark.parametrize("width", [896, 192])
def test_norms_and_swiglu(agree, randn, width):
    x, delta, weight, gate_up = randn(5, width, dtype=torch.float32), randn(5, width), randn(width), randn(3, 2 * 4864)
    modulation = randn(3, width, dtype=torch.float32)
    agree(lambda kernels: kernels.ops.add_rms_norm(x, delta, weight, 1e-6))
    agree(lambda kernels: kernels.ops.add_rms_norm(x, None, weight, 1e-6))
    agree(lambda kernels: kernels.ops.add_layer_norm(x[None], delta[None], *modulation))
    agree(lambda kernels: [kernels.ops.swiglu(gate_up)])


@pytest.mark.parametrize(("width", "snake"), [(64, True), (18, False)])
def test_extend(platform, agree, randn, width, snake):
    history, x = randn(4, 30, width, dtype=torch.float32)[:, 10:20], randn(4, 77, width)
    advance, alpha = torch.tensor([0, 3, 40, 77], device=platform.device), randn(width).abs() + 0.5 if snake else None
    agree(lambda kernels: kernels.ops.extend(history, x, advance, alpha))


def test_lm_attention_over_scattered_blocks_with_nan_past_the_ends(platform, agree, randn):
    config = LmConfig(layers=1)
    table = torch.tensor([[6, 2, 4, 0, 7], [3, 1, 8, 8, 8], [8] * 5], dtype=torch.int32)
    indices = [140, 30, 31, 32, 33, 0], [0, 1, 1, 1, 1, 2], [0, 0, 1, 2, 3, 0], [[0] * 4, [1, 2, 3, 4]]
    batch = LmBatch(*(torch.as_tensor(part).to(platform.device) for part in (*indices, table)))
    start = randn(1, 9 * 32, 2, 2, 64)
    start[0, 7 * 32 + 12 : 8 * 32] = start[0, 32:64] = start[0, 8 * 32 :] = torch.nan
    qkv, angles = randn(6, 18 * 64), randn(6, 32, dtype=torch.float32)

    def attend(kernels):
        cache = start.clone()
        out = kernels.lm_attention(config, cache, batch)(0, qkv, angles.cos(), angles.sin())
        return out[:5], cache.nan_to_num(3)

    agree(attend)


@pytest.mark.parametrize(
    ("frames", "int8"),
    [(50, False), (22, True), *(pytest.param(*case, marks=pytest.mark.heavy) for case in [(22, False), (50, True)])],
)
def test_flow_context_over_shared_and_own_pages(platform, dtype, agree, randn, frames, int8):
    parts = [[4, 1, 0], [4, 2, 2], [3, 3, 3]], [2, 1, 0], [frames, 6, frames]
    batch = FlowBatch(*(torch.tensor(part, device=platform.device) for part in parts))
    start = FlowPages(FlowConfig(blocks=2, steps=2, guidance=0), 5, dtype, platform.device, int8)
    start.write((slice(None),), randn(*start.keys_values.shape))
    start.tails.copy_(randn(*start.tails.shape))
    for tensor in (start.scales if int8 else start.keys_values, start.tails):
        tensor[[0, 2, 3]] = torch.nan
    qkv, x = randn(3, frames, 3 * 1024), randn(3, frames, 1024)
    rotary = rotary_angles(50 * batch.chunks[:, None] + torch.arange(frames, device=platform.device))

    def run(kernels):
        pages = copy.deepcopy(start)
        context = kernels.flow_context(pages, batch)
        context.move_to(1)
        results = context.attend(1, qkv.clone(), *rotary), context.extend(1, x)
        stored = pages.read(torch.arange(pages.keys_values.shape[:5].numel(), device=platform.device))
        return *results, pages.tails.nan_to_num(3), stored.nan_to_num(3)

    agree(lambda kernels: run(kernels)[:3])
    agree(lambda kernels: run(kernels)[3:], 1e-4 if int8 else 1e-5)  # a value may round to the next integer


@pytest.mark.heavy
def test_the_small_reference_passes_through_the_kernels(platform):
    errors = measure(SMALL, replace(platform, static=True))
    assert beyond_tolerance(errors) == {}
