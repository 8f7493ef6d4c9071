"""These tests run the Triton kernels: on CUDA, or on the CPU under TRITON_INTERPRET=1."""

import os
from dataclasses import replace
from importlib.metadata import version

import pytest
import torch

from cosyserve.runner.platforms import choose_platform
from tests.support import CPU


@pytest.fixture(scope="session", autouse=True)
def loops_in_old_interpreters():
    """Triton 3.6 takes int() of a one-element array for a loop's bound, which NumPy 2.4 refuses."""
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    original = interpreter._patch_lang_tensor

    def patched(tensor, scope):
        original(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    with pytest.MonkeyPatch.context() as patch:
        if version("triton").startswith(("3.6.", "3.7.")):
            patch.setattr(interpreter, "_patch_lang_tensor", patched)
        yield


@pytest.fixture(scope="session")
def platform():
    if os.environ.get("TRITON_INTERPRET") == "1":
        return replace(CPU, triton=True)
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device, and TRITON_INTERPRET isn't 1")
    platform = choose_platform("cuda", "float32")
    assert platform.triton
    return platform


@pytest.fixture(
    params=[torch.float32, torch.bfloat16][: 1 if os.environ.get("TRITON_INTERPRET") == "1" else 2], ids=str
)
def dtype(request):
    """The interpreter has no bfloat16 arithmetic."""
    return request.param


@pytest.fixture
def randn(platform, dtype):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape, dtype=dtype: torch.randn(shape, generator=generator).to(platform.device, dtype)
