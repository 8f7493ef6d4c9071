"""The hand-over and its capture on real CUDA streams, with the stand-in engine. It needs neither TensorRT nor ONNX."""

import pytest
import torch

from cosyserve.options import EngineOptions
from cosyserve.runner.backends.binding import Binding
from cosyserve.runner.backends.choose import NETWORKS, graph_of
from cosyserve.runner.lane import Lane
from cosyserve.runner.platforms import choose_platform
from cosyserve.runner.trt.library import Library
from cosyserve.runner.trt.session import TensorRtSession
from tests.gpu.handed import TENSORRT, check_a_crowd
from tests.runner.backends.stand_in import StandIn, plan_of
from tests.support import error

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]

CYCLES = 10**9  # about half a second, in which the host gets far ahead


@pytest.fixture
def stand_in(small, monkeypatch, tmp_path):
    graphs = [graph_of(network, small, torch.float32) for network in NETWORKS]
    for graph in graphs:
        graph.step.cuda()
    monkeypatch.setenv("COSYSERVE_PLAN_DIR", str(tmp_path))
    return StandIn(*graphs, device="cuda:0").install(monkeypatch)


@pytest.mark.parametrize("late", ["caller", "engine"])
def test_a_late_stream_is_waited_for_and_not_by_the_host(stand_in, late):
    """With the flow, whose few launches can't fill the driver's queue and so hold the host up."""
    graph, cuda = stand_in.graphs[1], choose_platform("cuda", "float32")
    binding = Binding(graph.signature, TensorRtSession(Library("tensorrt"), plan_of(graph), cuda.device))
    if late == "engine":
        stand_in.after_run = lambda outputs: delay(outputs[0])
    with Lane(cuda).active():
        x, *rest = (tensor.cuda() for tensor in graph.example({"rows": 3, "frames": 50, "past": 100}))
        given = torch.zeros_like(x)
        for turn in range(3):  # at first, loading a kernel or taking new memory may make the host wait
            fresh = x.roll(turn, 2)
            expected = graph.step(fresh, *rest)[0]
            kept = torch.zeros_like(expected)
            torch.cuda.synchronize()
            torch.cuda._sleep(CYCLES if late == "caller" else 1)
            kept.copy_(binding(given.copy_(fresh), *rest)[0])
            assert turn < 2 or not torch.cuda.current_stream().query(), "the host waited"
            assert error(kept, expected) < 1e-4


def delay(output):
    """Makes it wrong until the stream has slept."""
    output.neg_()
    torch.cuda._sleep(CYCLES)
    output.neg_()


def test_a_crowd_equals_the_cpu_with_the_vocoders_engine_in_graphs(stand_in, small, monkeypatch):
    check_a_crowd(small, monkeypatch, TENSORRT)


def test_the_graphs_of_autos_trial_go_without_harm_to_those_that_serve(stand_in, small, monkeypatch):
    assert "ms on tensorrt" in check_a_crowd(small, monkeypatch, EngineOptions()).wave.backends["vocoder"].reason
