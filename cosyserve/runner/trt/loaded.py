"""A loaded plan, which makes execution contexts on scratch memory that torch owns."""

from typing import Any

from torch import Tensor

from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.store import Entry
from cosyserve.runner.trt.library import RTX, Library
from cosyserve.runner.trt.runtime_cache import RuntimeCache


class LoadedPlan:
    """Use it with its GPU as the current device."""

    def __init__(self, library: Library, plan: bytes, capturable: bool, kernels: Entry | None) -> None:
        self._library, api = library, library.api
        try:
            self._runtime = api.Runtime(library.log)
        except (RuntimeError, TypeError) as error:  # how a constructor's None arrives
            raise BackendError(f"{library} couldn't start its runtime: {error}") from error
        self._engine = library.check(self._runtime.deserialize_cuda_engine(plan), "load the plan")
        self._v2 = hasattr(self._engine, "device_memory_size_v2")  # from 10.1 on
        self.scratch_bytes: int = self._engine.device_memory_size_v2 if self._v2 else self._engine.device_memory_size
        self._settings, self._cache = api.ExecutionContextAllocationStrategy.USER_MANAGED, None
        if library.flavour == RTX:
            config = library.check(self._engine.create_runtime_config(), "create its runtime's settings")
            config.set_execution_context_allocation_strategy(self._settings)
            # Lazily, it would swap kernels behind a graph's back. Eagerly, each new shape stalls a step.
            ways = api.DynamicShapesKernelSpecializationStrategy
            config.dynamic_shapes_kernel_specialization_strategy = ways.EAGER if capturable else ways.LAZY
            config.cuda_graph_strategy = api.CudaGraphStrategy.DISABLED  # it can't capture inside our capture
            self._settings, self._cache = config, RuntimeCache(library, config, kernels) if kernels else None

    def new_context(self, scratch: Tensor) -> Any:
        context = self._library.check(self._engine.create_execution_context(self._settings), "create a context")
        if self._v2:
            context.set_device_memory(scratch.data_ptr(), len(scratch))
        else:
            context.device_memory = scratch.data_ptr()
        return context

    def save_kernels(self) -> None:
        if self._cache:
            self._cache.save()

    def close(self) -> None:
        """After its contexts have gone. Each part goes before the one that it needs."""
        self.save_kernels()
        del self._settings, self._cache, self._engine, self._runtime
