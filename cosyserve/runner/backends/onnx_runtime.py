"""Runs a graph on the CPU under ONNX Runtime, on torch's own memory."""

import logging
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from cosyserve.audio.packages import need_onnxruntime
from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.export import export
from cosyserve.runner.backends.graph import Graph
from cosyserve.runner.backends.store import Entry

logger = logging.getLogger(__name__)


class OnnxRuntimeSession:
    alignment = 8
    capturable = False

    def __init__(self, model: bytes) -> None:
        onnxruntime = need_onnxruntime("This back end")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # what fails is raised
        options.intra_op_num_threads = torch.get_num_threads()
        options.enable_mem_pattern = False  # it would keep a plan for every shape that it has seen
        options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores next
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base but this
            raise BackendError(f"ONNX Runtime {onnxruntime.__version__} can't load the graph: {error}") from error
        self._session._model_bytes = None  # a second copy of the weights, kept only for changing providers

    def execute(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
        binding = self._session.io_binding()
        try:
            for bind, tensors in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
                for name, tensor in tensors.items():
                    bind(name, "cpu", 0, tensor.numpy().dtype, tuple(tensor.shape), tensor.data_ptr())
            self._session.run_with_iobinding(binding)
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed: {error}") from error


def open_session(graph: Graph, folder: Path) -> OnnxRuntimeSession:
    def make() -> bytes:
        logger.info("Exporting the %s to ONNX, which is done once.", graph.signature.network)
        return export(graph)

    return Entry(folder, graph.signature.network, ".onnx", (graph.digest(),)).load(make, OnnxRuntimeSession)
