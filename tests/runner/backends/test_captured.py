"""The vocoder's engine inside graphs, and the timing that decides whether `auto` keeps it."""

import gc
import logging
import weakref
from dataclasses import replace

import pytest
import torch

from benchmarks.gpu_check.rehearsal import RecordedGraph
from cosyserve.engine.assembly import choose_backends, load_networks
from cosyserve.options import EngineOptions
from cosyserve.runner.backends import timing
from cosyserve.runner.graphs import CaptureError
from cosyserve.runner.vocoder import VocoderRow, VocoderRunner
from tests.crowd import assert_same, crowd, run_with_mels
from tests.runner.backends.stand_in import GRAPHS, IExecutionContext, is_recording
from tests.support import ROOMY, build_loop, record_calls

NAMED = EngineOptions(vocoder_backend="tensorrt")
CALLER = 1  # its stream's handle


@pytest.fixture
def alive(monkeypatch):
    """Every graph that hasn't been destroyed."""
    graphs = weakref.WeakSet()
    record_calls(monkeypatch, RecordedGraph, "capture_end", graphs.add)
    return graphs


@torch.inference_mode()
def chunk(runner, streams):
    return runner.run([VocoderRow(runner.start, 0, 50, False)] * streams, torch.randn(streams, 50, 80) - 5)


def test_replays_equal_torch_and_the_flow_stays_uncaptured(stand_in, small, loop, monkeypatch):
    handed = build_loop(small, GRAPHS, replace(NAMED, flow_backend="tensorrt"), ROOMY)
    for pair in zip(*(run_with_mels(which, monkeypatch, *crowd(small)[-3:]) for which in (handed, loop)), strict=True):
        assert_same(*pair)
    assert sum(bool(bucket.graph) for bucket in handed.wave.vocoder.stepper.buckets.values()) > 1
    assert not handed.wave.flow.stepper.buckets


def test_each_shape_has_a_context_on_one_scratch_and_a_replay_calls_nothing(stand_in, small):
    runner = load_networks(small, GRAPHS, NAMED).vocoder
    for streams in (1, 2):
        before = len(stand_in.calls)
        chunk(runner, streams)
        methods = stand_in.methods()[before:]
        assert methods.count("create_execution_context") == 1 and methods.count("execute_async_v3") == 2
        assert methods[-10:] == ["record_stream", *["set_tensor_address"] * 8, "execute_async_v3"]
        assert stand_in.calls[-1].arguments == (CALLER,)
    assert len({call.arguments for call in stand_in.calls if call.method == "set_device_memory"}) == 1
    stand_in.calls.clear()
    chunk(runner, 1)
    assert stand_in.calls == []
    chunk(runner.with_new_graphs(GRAPHS), 1)
    assert "create_execution_context" not in stand_in.methods() and "execute_async_v3" in stand_in.methods()


def test_the_engine_outlives_its_graphs_and_their_replays(stand_in, small, alive, monkeypatch):
    runner = load_networks(small, GRAPHS, NAMED).vocoder.with_new_graphs(GRAPHS)
    chunk(runner, 1)
    assert len(alive) == 1
    left = record_calls(monkeypatch, IExecutionContext, "__del__", lambda _: len(alive))
    stand_in.calls.clear()
    del runner
    gc.collect()
    assert left == [0, 0, 0]
    assert stand_in.calls[0][1:3] == ("synchronize", (CALLER,)) and stand_in.calls[-1].owner == "Runtime"


@pytest.mark.parametrize("settings", [EngineOptions(), NAMED], ids=["auto", "named"])
def test_a_failed_capture_stops_and_offers_torch(stand_in, small, settings):
    stand_in.after_run = lambda outputs: is_recording() and outputs[0].sum().item()
    with pytest.raises(CaptureError, match=r"not permitted.*--eager.*--vocoder-backend torch"):
        chunk(load_networks(small, GRAPHS, settings).vocoder, 1)


@pytest.mark.parametrize(
    ("seconds", "backend"),
    [([0.002, 0.006], "tensorrt"), ([0.005, 0.009], "torch"), ([0.002, 0.011], "tensorrt"), ([0.007, 0.005], "torch")],
)
def test_auto_keeps_the_faster_and_says_both_times(stand_in, times, small, caplog, seconds, backend):
    caplog.set_level(logging.INFO, "cosyserve")
    times["tensorrt"] = seconds
    networks = load_networks(small, GRAPHS, EngineOptions())
    (line,) = [message for message in caplog.messages if message.startswith("The vocoder runs")]
    assert networks.backends[0].backend == backend and line.startswith(f"The vocoder runs on {backend}")
    assert f"4.00 and 8.00 ms on torch, {1000 * seconds[0]:.2f} and {1000 * seconds[1]:.2f} ms on tensorrt" in line
    assert (stand_in.calls[-1][:2] == ("Runtime", "drop")) == (backend == "torch"), "a slower engine is freed"
    stand_in.calls.clear()
    chunk(networks.vocoder, 1)
    assert ("execute_async_v3" in stand_in.methods()) == (backend == "tensorrt")


@pytest.mark.parametrize(("seconds", "backend"), [([1, 1, 2, 2], "torch"), ([2, 2, 1, 1], "tensorrt")])
def test_the_trial_times_replays_on_varied_mel_and_leaves_no_graph(
    stand_in, small, alive, monkeypatch, seconds, backend
):
    mels = record_calls(monkeypatch, VocoderRunner, "run", lambda runner, rows, mel: mel)
    replays = record_calls(monkeypatch, RecordedGraph, "replay", lambda _: None)
    lanes, injected, timed = record_calls(monkeypatch, timing, "Lane"), iter(seconds), []

    def least_seconds(work, platform, repeats):
        before = len(alive), len(replays), len(stand_in.calls)
        work()
        assert (len(alive), len(replays) - 1, len(stand_in.calls)) == before, "one replay, and no capture"
        timed.append(len(mels[-1]))
        return next(injected)

    monkeypatch.setattr(timing, "least_seconds", least_seconds)
    assert load_networks(small, GRAPHS, EngineOptions()).backends[0].backend == backend
    assert timed == [1, 8, 1, 8] and len(lanes) == 2 and not alive
    assert mels[-1].std(0).min() > 0


def test_an_engine_that_fails_in_the_trial_is_passed_over(stand_in, small, alive, monkeypatch, caplog):
    def fail_at_a_batch(outputs):
        if len(outputs[0]) == 8:
            raise torch.OutOfMemoryError("out of memory")

    caplog.set_level(logging.WARNING, "cosyserve")
    stand_in.after_run = fail_at_a_batch
    monkeypatch.setattr(timing, "least_seconds", lambda *_, repeats: 1)
    assert load_networks(small, GRAPHS, EngineOptions()).backends[0].backend == "torch"
    assert caplog.messages == ["The vocoder runs on torch, since it can't on tensorrt. out of memory"]
    assert not alive and stand_in.calls[-1][:2] == ("Runtime", "drop")


def test_a_back_end_asked_for_by_name_is_not_timed(stand_in, times, small):
    times.clear()
    assert load_networks(small, GRAPHS, NAMED).backends[0].backend == "tensorrt"


def test_the_choice_that_doctor_prints_says_that_it_is_timed(stand_in):
    assert "timed at start-up" in str(choose_backends(EngineOptions(), GRAPHS)[0])
