"""The NumPy kernels equal their torch twins."""

import pytest
import torch

from cosyserve.models.config import LmConfig
from cosyserve.models.ops import Ops
from cosyserve.runner.kernel_set import kernels_for
from cosyserve.runner.kernels.host import HostDecodeAttention, HostOps
from cosyserve.runner.lm_attention import LmBatch, PagedLmAttention
from cosyserve.sampling import host
from tests.sampler_checks import SamplerChecks, assert_gives_the_torch_versions_tokens
from tests.support import CPU, error


@pytest.fixture
def randn():
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator)


class TestHostSampler(SamplerChecks):
    @pytest.fixture
    def sampler(self):
        return host.sample, "cpu"

    @pytest.fixture
    def draws(self):
        return 2000


def test_the_sampler_gives_the_torch_versions_tokens():
    assert_gives_the_torch_versions_tokens(host.sample, "cpu", torch.float32, 400)


@pytest.mark.parametrize("rows", [1, 5, 40])
def test_norm_and_swiglu(randn, rows):
    x, delta, weight, gate_up = randn(rows, 896), randn(rows, 896), randn(896), randn(rows, 2 * 4864)
    ours, twins = (
        [*ops.add_rms_norm(x, delta, weight, 0.1), *ops.add_rms_norm(x, None, weight, 1e-6), ops.swiglu(gate_up)]
        for ops in (HostOps(), Ops())
    )
    assert max(map(error, ours, twins)) < 1e-6


def test_attention_over_lined_up_and_scattered_blocks_with_nan_past_the_ends(randn):
    config = LmConfig(layers=1)
    table = torch.tensor([[6, 2, 7], [3, 4, 0], [1, 8, 8], [8] * 3], dtype=torch.int32)
    batch = LmBatch(*map(torch.tensor, ([76, 63, 0], [0, 1, 2], [0, 0, 0], [[0], [1], [2]])), table)
    start, qkv, angles = randn(1, 9 * 32, 2, 2, 64), randn(3, 18 * 64), randn(3, 32)
    start[0, 7 * 32 + 12 :] = start[0, :64] = start[0, 5 * 32 : 6 * 32] = torch.nan
    assert isinstance(kernels_for(CPU).lm_attention(config, start, batch), HostDecodeAttention)

    def attend(kind):
        cache = start.clone()
        return kind(config, cache, batch)(0, qkv.clone(), angles.cos(), angles.sin()), cache.nan_to_num(3)

    assert max(map(error, attend(HostDecodeAttention), attend(PagedLmAttention))) < 1e-6
