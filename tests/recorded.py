"""A stand-in for a CUDA graph: it records a step's operators, and replays them on the same buffers.

As on a GPU, no Python of the step runs again, so a value that was baked in at the capture shows in a replay.
"""

from dataclasses import replace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.support import CPU

# They read the device from the host, or the host from the device.
FORBIDDEN = {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "equal", "lift_fresh"}


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._calls, self._spoiled = [], False

    def capture_begin(self, pool, capture_error_mode):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        if self._spoiled:
            raise RuntimeError("operation failed due to a previous error during capture")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in FORBIDDEN:
            self._spoiled = True
            raise RuntimeError(f"{func} is not permitted when stream is capturing")
        result = func(*args, **(kwargs or {}))
        given = {x.untyped_storage().data_ptr() for x in tree_leaves((args, kwargs)) if is_plain(x)}
        made = [
            (at, x)
            for at, x in enumerate(tree_leaves(result))
            if is_plain(x) and x.untyped_storage().data_ptr() not in given
        ]
        if made or func._schema.is_mutable:  # the rest are views
            self._calls.append((func, args, kwargs or {}, made))
        return result

    def replay(self):
        for func, args, kwargs, made in self._calls:
            result = func(*args, **kwargs)
            for at, buffer in made:
                buffer.copy_(result if torch.is_tensor(result) else result[at])


def is_plain(value):
    return torch.is_tensor(value) and not value.is_mkldnn


RECORDING = replace(CPU, static=True, graph_type=RecordedGraph)
