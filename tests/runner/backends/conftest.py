import pytest
import torch

from cosyserve.runner.backends import choose
from cosyserve.runner.backends.flow import flow_graph
from cosyserve.runner.backends.vocoder import vocoder_graph
from tests.runner.backends.stand_in import StandIn, pretend_cuda


@pytest.fixture(scope="session")
def graphs(small):
    return {"vocoder": vocoder_graph(small), "flow": flow_graph(small, torch.float32)}


@pytest.fixture
def stand_in(graphs, monkeypatch, tmp_path):
    stand_in = StandIn(*graphs.values()).install(monkeypatch)
    pretend_cuda(monkeypatch, stand_in.calls)
    monkeypatch.setenv("COSYSERVE_PLAN_DIR", str(tmp_path))
    return stand_in


@pytest.fixture
def times(monkeypatch):
    """The seconds that `auto` finds at start-up, in place of a trial."""
    times = {"torch": [0.004, 0.008], "tensorrt": [0.002, 0.006]}
    monkeypatch.setattr(choose, "vocoder_seconds", lambda *given: times["tensorrt" if given[-1] else "torch"])
    return times
