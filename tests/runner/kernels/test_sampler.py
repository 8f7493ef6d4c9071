import pytest

from cosyserve.runner.kernel_set import kernels_for
from tests.sampler_checks import SamplerChecks, assert_gives_the_torch_versions_tokens

pytestmark = pytest.mark.kernels


class TestKernel(SamplerChecks):
    @pytest.fixture
    def sampler(self, platform):
        return kernels_for(platform).sample, platform.device

    @pytest.fixture(params=[pytest.param("many", marks=pytest.mark.heavy)])  # the test below is the quick proof
    def draws(self, platform):
        return 20000 if platform.is_gpu else 500


def test_the_kernel_gives_the_torch_versions_tokens(platform, dtype):
    rows = 2000 if platform.is_gpu else 48
    assert_gives_the_torch_versions_tokens(kernels_for(platform).sample, platform.device, dtype, rows)
