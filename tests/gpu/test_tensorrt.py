"""Real TensorRT engines against upstream and against torch."""

import pytest
import torch

from cosyserve.runner.platforms import choose_platform
from cosyserve.runner.trt.library import installed
from tests.gpu.handed import TENSORRT, check_a_crowd
from tests.parity import beyond_tolerance, measure
from tests.support import SMALL

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not (torch.cuda.is_available() and installed()), reason="no TensorRT"),
]


def test_float32_engines_match_upstream():
    assert beyond_tolerance(measure(SMALL, choose_platform("cuda", "float32"), TENSORRT)) == {}


def test_a_crowd_equals_torch_and_no_step_makes_the_host_wait(small, monkeypatch):
    check_a_crowd(small, monkeypatch, TENSORRT)
