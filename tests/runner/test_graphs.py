"""Capture, replay and the fused kernels' trial, with graphs that record operators on a CPU."""

import logging
from dataclasses import replace

import pytest
import torch

from benchmarks.gpu_check.rehearsal import RecordedGraph, stand_in
from cosyserve import Engine, EngineClosedError, GenerationError
from cosyserve.engine.worker import Worker
from cosyserve.runner import graphs
from cosyserve.runner.graphs import CaptureError, Stepper
from cosyserve.runner.platforms import Platform
from tests.crowd import assert_same, crowd, run_with_mels
from tests.support import CPU, ROOMY, build_loop, generating, record_calls, spoil

RECORDING = stand_in("float32")
FEW = replace(ROOMY, lm_slots=3, wave_batch=3)


def test_a_value_that_was_baked_in_shows():
    offsets = iter(range(10, 100, 10))
    stepper = Stepper("test", lambda x: (x + next(offsets),), RECORDING)
    assert [stepper(torch.tensor([value]))[0].item() for value in (1.0, 2.0, 3.0)] == [21, 22, 23]


def test_graphs_captured_at_start_up_give_the_eager_result(small, loop, monkeypatch):
    graphed = build_loop(small, RECORDING, limits=FEW)
    solved = record_calls(monkeypatch, graphed.wave.flow.solver, "solve")
    vocoded = record_calls(monkeypatch, graphed.wave.vocoder.vocoder, "forward")
    for pair in zip(*(run_with_mels(one, monkeypatch, *crowd(small)[-4:]) for one in (graphed, loop)), strict=True):
        assert_same(*pair)
    assert solved == vocoded == [], "every chunk was a replay"
    assert graphed.lm.stepper.describe() == "LM: 3 graphs"
    assert loop.lm.stepper.describe() == "LM: no graphs"


def test_a_failed_capture_gives_its_first_error_and_the_remedy(caplog):
    stepper = Stepper("test", lambda x: (x + x.sum().item(),), RECORDING)
    with pytest.raises(CaptureError, match=r"test step at \(2,\).*not permitted when stream is capturing.*--eager"):
        stepper(torch.ones(2))
    assert "not permitted" in caplog.text
    assert "previous error" not in caplog.text
    assert torch.ones(1).item() == 1, "the capture was ended"


def test_a_capture_that_fails_while_serving_stops_the_engine(small, prompt, monkeypatch):
    loop = build_loop(small, RECORDING, limits=replace(FEW, wave_batch=1))
    spoil(monkeypatch, loop.lm.lm.head, lambda logits, _: logits.sum().item())
    worker = Worker(loop)
    with pytest.raises(GenerationError, match="--eager"):
        list(worker.stream(generating(prompt, 5, inputs=600)))  # too long for any graph so far
    assert "can't be captured" in worker.stopped
    worker.close()


@pytest.mark.parametrize("change", ["update", "resume"])
def test_a_capture_that_fails_in_a_change_stops_the_engine_for_good(small, monkeypatch, change):
    def fail(*_, **__):
        captures.append(None)
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr("cosyserve.frontend.frontend.open_checkpoint", lambda *_: small)
    monkeypatch.setattr("cosyserve.engine.lifecycle.choose_platform", lambda *_: RECORDING)
    monkeypatch.setattr("cosyserve.engine.lifecycle.choose_limits", lambda *_: replace(FEW, lm_slots=1, wave_batch=1))
    with Engine("seeded", flow_steps=1) as engine:
        if change == "resume":
            engine.release_memory_occupation()
        again = engine.resume_memory_occupation if change == "resume" else lambda: engine.update_weights_from_disk("")
        captures = []
        monkeypatch.setattr(RecordedGraph, "capture_begin", fail)
        with pytest.raises(CaptureError, match="a lower --cache-gb, or --eager"):
            again()
        with pytest.raises(EngineClosedError, match="can't be captured"):
            again()
        assert (engine.running, len(captures)) == (False, 1)


@pytest.mark.parametrize("sticky", [False, True])
def test_a_failed_step_stops_the_engine_only_if_the_device_is_lost(small, prompt, monkeypatch, sticky):
    def fail(*_):
        raise RuntimeError("an illegal memory access")

    worker = Worker(loop := build_loop(small, CPU, limits=ROOMY))
    spoil(monkeypatch, loop.lm.lm.head, fail)
    if sticky:
        monkeypatch.setattr(Platform, "probe", fail)
    with pytest.raises(GenerationError, match="illegal memory access"):
        list(worker.stream(generating(prompt, 5)))
    assert worker.stats().up is not sticky
    worker.close()


def cannot_run(x):
    raise RuntimeError("out of resource: shared memory")


def test_fused_kernels_that_spoil_the_device_name_the_way_round(monkeypatch):
    monkeypatch.setattr(Platform, "probe", cannot_run)
    with pytest.raises(CaptureError, match="--no-fuse"):
        Stepper("test", lambda x: (x + 1,), RECORDING, cannot_run)(torch.ones(1, 1))


@pytest.mark.parametrize(
    ("factor", "seconds", "taken", "warning"),
    [
        (1.01, 1, True, ""),
        (1.01, 3, False, ""),
        (torch.tensor([[1.0], [1.2]]), 1, False, "off by 2.0e-01"),
        (torch.nan, 1, False, "off by nan"),
        (None, 1, False, "out of resource"),
    ],
    ids=["quicker", "slower", "one row wrong", "NaN", "can't run"],
)
def test_fused_kernels_are_taken_only_where_right_and_quicker(monkeypatch, caplog, factor, seconds, taken, warning):
    times = iter([2, seconds] * 2)
    monkeypatch.setattr(graphs, "least_seconds", lambda *_: next(times))
    cache = torch.zeros(2, 4)

    def step(x, factor=1):
        cache[:, : x.shape[1]] = x * factor
        return (x * factor,)

    stepper = Stepper("test", step, RECORDING, cannot_run if factor is None else lambda x: step(x, factor))
    for width, value in ((3, 1.0), (3, 2.0), (4, 3.0)):
        expected = torch.full((2, width), value * (factor if taken else 1))
        assert torch.allclose(stepper(torch.full((2, width), value))[0], expected)
        assert torch.allclose(cache[:, :width], expected), "the loser's writes are gone"
    warnings = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert [warning in line for line in warnings] == [True] * bool(warning)
    assert ("2 of them fused" in stepper.describe()) is taken
