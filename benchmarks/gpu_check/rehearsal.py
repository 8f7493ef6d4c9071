"""A CPU that stands in for a GPU: its graphs record a step's operators, and replay them on the same buffers.

As on a GPU, no Python of the step runs again, so a value that was baked in at the capture shows in a replay.
"""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cosyserve.runner.platforms import Platform

# They read the device from the host, or the host from the device.
FORBIDDEN = frozenset({"item", "_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "equal", "lift_fresh"})


class RecordedGraph(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[Any, Sequence[Any], dict[str, Any], list[tuple[int, Tensor]]]] = []
        self._spoiled = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which saves importing the compiler

    def capture_begin(self, pool: object, capture_error_mode: str) -> None:
        self.__enter__()

    def capture_end(self) -> None:
        self.__exit__(None, None, None)
        if self._spoiled:
            raise RuntimeError("operation failed due to a previous error during capture")

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func.overloadpacket.__name__ in FORBIDDEN:
            self._spoiled = True
            raise RuntimeError(f"{func} is not permitted when stream is capturing")
        result, given = func(*args, **(kwargs or {})), {None, *map(_memory, tree_leaves((args, kwargs)))}
        made = [(at, value) for at, value in enumerate(tree_leaves(result)) if _memory(value) not in given]
        if made or func._schema.is_mutable:  # the rest are views
            self._calls.append((func, args, kwargs or {}, made))
        return result

    def replay(self) -> None:
        for func, args, kwargs, made in self._calls:
            result = func(*args, **kwargs)
            for at, buffer in made:
                buffer.copy_(result if isinstance(result, Tensor) else result[at])


def _memory(value: object) -> int | None:
    return value.untyped_storage().data_ptr() if isinstance(value, Tensor) and not value.is_mkldnn else None


def stand_in(dtype: str = "auto", eager: bool = False) -> Platform:
    """What `choose_platform` gives on a GPU with no Triton."""
    graph_type = None if eager else cast(type[torch.cuda.CUDAGraph], RecordedGraph)
    chosen = torch.float32 if dtype == "float32" else torch.bfloat16
    return Platform("cpu", torch.device("cpu"), chosen, eager=eager, static=not eager, graph_type=graph_type)
