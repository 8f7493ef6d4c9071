import pytest
import torch

from cosyserve.runner.backends.flow import flow_graph
from cosyserve.runner.backends.vocoder import vocoder_graph


@pytest.fixture(scope="session")
def graphs(small):
    return {"vocoder": vocoder_graph(small), "flow": flow_graph(small, torch.float32)}
