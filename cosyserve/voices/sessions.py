"""An enrolment network under ONNX Runtime: on the CPU, or on a GPU for as long as that works."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosyserve.threads import usable_threads

logger = logging.getLogger(__name__)

MAX_THREADS = 4
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    "use_tf32": "0",  # tokens are rounded values, and must be the CPU's
    "cudnn_conv_algo_search": "HEURISTIC",  # the default tries every algorithm at each new length
    "cudnn_conv_use_max_workspace": "0",
    "arena_extend_strategy": "kSameAsRequested",  # the default doubles
    "use_ep_level_unified_stream": "1",  # one stream of its own, though each clip comes on a new thread
}


def open_session(onnxruntime: Any, path: Path, providers: Sequence[Any] = (CPU,)) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = max(1, min(MAX_THREADS, usable_threads() // 2))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both grow with each new length
    return onnxruntime.InferenceSession(str(path), options, list(providers), enable_fallback=False)


def first_output(session: Any, inputs: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Flat."""
    names = [value.name for value in session.get_inputs()]
    return np.ravel(session.run(None, dict(zip(names, inputs, strict=True)))[0])


class GpuSession:
    """All of its work is under `lock`. Hold that while capturing a graph on the device.

    ONNX Runtime waits for the whole device as it loads or frees a session, which spoils a capture in any mode.
    """

    def __init__(self, locate: Callable[[], Path], index: int, lock: AbstractContextManager[object]) -> None:
        self._locate, self._index, self._lock = locate, index, lock
        self._session: Any = None
        self._usable = True

    def run(self, onnxruntime: Any, inputs: Sequence[NDArray[Any]]) -> NDArray[Any] | None:
        """None where the CPU has to do it."""
        with self._lock:
            if not self._usable:
                return None
            if CUDA not in onnxruntime.get_available_providers():
                logger.info("Voices are enrolled on the CPU. For the GPU, replace onnxruntime with onnxruntime-gpu.")
            else:
                try:
                    self._session = self._session or self._load(onnxruntime)
                    return first_output(self._session, inputs)
                except Exception as error:  # ONNX Runtime's errors share no base
                    cause = str(error)  # a log record that held the error would hold the session
                    logger.warning("Voices can't be enrolled on cuda:%d, so the CPU does it: %s", self._index, cause)
            self._session, self._usable = None, False
            return None

    def _load(self, onnxruntime: Any) -> Any:
        providers = [(CUDA, {"device_id": str(self._index), **_CUDA_OPTIONS}), CPU]
        session = open_session(onnxruntime, self._locate(), providers)
        if CUDA not in session.get_providers():  # it raises nothing for that
            raise RuntimeError("ONNX Runtime can't load its CUDA libraries. Is it built for torch's release of CUDA?")
        return session

    def unload(self) -> None:
        """The next run loads it again."""
        with self._lock:
            self._session = None

    def close(self) -> None:
        with self._lock:
            self._session, self._usable = None, False
