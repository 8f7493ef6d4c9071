"""Watched heads on each kind of step. Those of the Triton and native kernels are tested beside these kernels."""

from dataclasses import replace

import torch

from benchmarks.gpu_check.rehearsal import stand_in
from cosyserve.models.config import LmConfig
from cosyserve.models.lm import Lm
from cosyserve.runner.lm import LAST_TOKEN, LmRow, LmRunner
from cosyserve.runner.lm_tap import Watch
from cosyserve.runner.platforms import Platform
from tests.attention import watched_error
from tests.support import ROOMY, delay_results, record_calls, sampling


def test_they_give_a_plain_pass_s_attention_and_change_no_token(loop, small, prompt):
    assert watched_error(loop, small, prompt) < 1e-4


def test_graphs_that_were_captured_with_no_watcher_serve_one_with_steps_in_flight(loop, small, prompt, monkeypatch):
    monkeypatch.setattr(loop, "lm", LmRunner(loop.lm.lm, stand_in("float32"), 8, ROOMY.lm_blocks, 256))
    loop.lm.warm_up()
    captured = record_calls(monkeypatch, loop.lm.stepper, "_capture")
    delay_results(monkeypatch, 3)
    assert watched_error(loop, small, prompt) < 1e-4
    assert not captured


def test_watching_waits_for_nothing_on_the_meta_device():
    with torch.device("meta"):
        lm = Lm(LmConfig(layers=2)).bfloat16().requires_grad_(False)
    runner = LmRunner(lm, Platform("cuda", torch.device("meta"), torch.bfloat16, static=True), 4, 8, 64)
    row = LmRow([LAST_TOKEN], 40, [0, 1], sampling().draw(0, 0, 3, 6561))
    assert runner.submit([row]).heads is None
    assert runner.submit([replace(row, watch=Watch(((1, 13), (0, 2)), range(1, 35)))]).heads
