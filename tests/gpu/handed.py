"""What a loop on an engine must do on a GPU, whether the engine is real or the stand-in."""

import torch

from cosyserve.options import EngineOptions
from cosyserve.runner.platforms import choose_platform
from tests.crowd import assert_same, crowd, run_with_mels
from tests.support import CPU, ROOMY, build_loop, run

TENSORRT = EngineOptions(vocoder_backend="tensorrt", flow_backend="tensorrt")


def check_a_crowd(small, monkeypatch, settings):
    """It equals the CPU's, with the vocoder in graphs and no step that makes the host wait. Returns the loop."""
    handed = build_loop(small, choose_platform("cuda", "float32"), settings, ROOMY)
    assert sum(bool(b.graph) for b in handed.wave.vocoder.stepper.buckets.values()) == len(handed.wave.flow.buckets)
    loops = handed, build_loop(small, CPU, limits=ROOMY)
    for pair in zip(*(run_with_mels(loop, monkeypatch, *crowd(small)) for loop in loops), strict=True):
        assert_same(*pair)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(run(handed, *crowd(small))) == 8
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return handed
