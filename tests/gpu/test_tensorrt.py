"""Real TensorRT engines against upstream and against torch."""

import pytest
import torch

from cosyserve.engine.build import build_loop
from cosyserve.engine.settings import Settings
from cosyserve.runner.platforms import choose_platform
from cosyserve.runner.trt.library import installed
from tests.crowd import assert_same, crowd, run_with_mels
from tests.parity import beyond_tolerance, measure
from tests.support import CPU, ROOMY, SMALL, run

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not (torch.cuda.is_available() and installed()), reason="no TensorRT"),
]

TENSORRT = Settings(vocoder_backend="tensorrt", flow_backend="tensorrt")


def test_float32_engines_match_upstream():
    assert beyond_tolerance(measure(SMALL, choose_platform("cuda", "float32"), TENSORRT)) == {}


def test_a_crowd_equals_torch_and_no_step_makes_the_host_wait(small, monkeypatch):
    handed = build_loop(small, choose_platform("cuda", "float32"), TENSORRT, ROOMY)
    loops = handed, build_loop(small, CPU, limits=ROOMY)
    for pair in zip(*(run_with_mels(loop, monkeypatch, *crowd(small)) for loop in loops), strict=True):
        assert_same(*pair)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(run(handed, *crowd(small))) == 8
    finally:
        torch.cuda.set_sync_debug_mode("default")
