"""The flow's cache in 8 bits."""

import pytest
import torch

from cosyserve import ConfigurationError, Engine
from cosyserve.engine.assembly import choose_limits, load_networks
from cosyserve.models.config import FlowConfig
from cosyserve.options import EngineOptions
from cosyserve.runner.flow_pages import FlowPages, page_bytes
from tests.crowd import assert_same, crowd, run_with_mels
from tests.support import CPU, ROOMY, build_loop, error

INT8 = EngineOptions(flow_cache="int8")


def test_a_loud_frame_coarsens_no_other_and_silence_stays_silent():
    pages = FlowPages(FlowConfig(width=64, blocks=1, steps=1, guidance=0), 1, torch.float32, CPU.device, True)
    values = torch.randn(2, 1, 50, 64, generator=torch.Generator().manual_seed(0))
    values[0, 0, 7], values[1, 0, 9] = 1e6 * values[0, 0, 7], 0
    pages.write((0, 0, 0), values)
    lost = (pages.read(torch.arange(2)).view_as(values) - values).abs()
    assert (lost <= values.abs().amax(-1, keepdim=True) / 253).all()


def test_the_same_memory_holds_more_pages(small):
    assert [page_bytes(FlowConfig(), torch.bfloat16, int8) >> 20 for int8 in (False, True)] == [88, 47]
    plain, packed = (
        choose_limits(load_networks(small, CPU, one), CPU, 0.2).flow_pages for one in (EngineOptions(), INT8)
    )
    assert packed > 2 * plain


def test_a_crowd_stays_close_and_apart_on_pages_that_held_nan(small, loop, monkeypatch):
    packed = build_loop(small, CPU, INT8, ROOMY)
    with torch.inference_mode():
        packed.wave.flow.pages.scales.fill_(torch.nan)
    ours, exact = (run_with_mels(one, monkeypatch, *crowd(small)[-4:]) for one in (packed, loop))
    *longer, one_chunk = (error(mel, expected) for (_, mel), (_, expected) in zip(ours, exact, strict=True))
    assert all(1e-6 < found < 1e-3 for found in longer)
    assert one_chunk < 1e-6, "a chunk sees itself unrounded"
    assert_same(ours[0], run_with_mels(packed, monkeypatch, crowd(small)[-4])[0])


def test_another_kind_is_refused():
    with pytest.raises(ConfigurationError, match="flow_cache must be one of auto, int8, not 'fp8'"):
        Engine(flow_cache="fp8")
