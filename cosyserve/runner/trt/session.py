"""Hands a step to a TensorRT engine. Tensors stay on the device, and streams wait for each other, never the host."""

import contextlib
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.graph import Graph
from cosyserve.runner.trt.library import Library
from cosyserve.runner.trt.plans import Builder, architecture_of


class _Slot(NamedTuple):
    """A context's scratch memory serves one run at a time. Its own stream keeps its runs in order."""

    context: Any
    stream: torch.cuda.Stream


class TensorRtSession:
    alignment = 256

    def __init__(self, library: Library, plan: bytes, device: torch.device) -> None:
        self._library, self._device = library, device
        with torch.cuda.device(device):
            try:
                runtime = library.api.Runtime(library.log)
            except (RuntimeError, TypeError) as error:  # how a constructor's None arrives
                raise BackendError(f"{library} couldn't start its runtime: {error}") from error
            self._owners = [runtime, library.check(runtime.deserialize_cuda_engine(plan), "load the plan")]
            self._idle = [self._new_slot()]  # now, so that its memory is counted before the caches are sized
        weakref.finalize(self, _release, self._idle, self._owners)

    def execute(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
        check, tensors = self._library.check, {**inputs, **outputs}
        with torch.cuda.device(self._device), self._borrowed() as (context, stream):
            for name, tensor in inputs.items():
                shape = tuple(tensor.shape)
                check(context.set_input_shape(name, shape), f"take {name} at {shape}")
            for name, tensor in outputs.items():
                shape = context.get_tensor_shape(name)  # whose len() raises if it is invalid
                check(shape.__len__() >= 0 and tuple(shape) == tensor.shape, f"make {name} {tuple(tensor.shape)}")
            for name, tensor in tensors.items():
                check(context.set_tensor_address(name, tensor.data_ptr()), f"bind {name}")
            caller = torch.cuda.current_stream(self._device)
            stream.wait_stream(caller)
            try:
                check(context.execute_async_v3(stream.cuda_stream), "run the plan")
            finally:  # a run that failed may have queued some of its kernels
                caller.wait_stream(stream)
                for tensor in tensors.values():  # or torch could hand out its memory while a stream still uses it
                    tensor.record_stream(stream)
                    tensor.record_stream(caller)

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[_Slot]:
        try:
            slot = self._idle.pop()
        except IndexError:
            slot = self._new_slot()
        try:
            yield slot
        finally:
            self._idle.append(slot)

    def _new_slot(self) -> _Slot:
        _, engine = self._owners
        context = self._library.check(engine.create_execution_context(), "create a context")
        return _Slot(context, torch.cuda.Stream(self._device))


def _release(slots: list[_Slot], owners: list[Any]) -> None:
    """Work in flight ends first. Then the contexts go, then the engine, and the runtime last."""
    while slots:
        slots[-1].stream.synchronize()
        slots.pop()
    while owners:
        owners.pop()


def open_session(graph: Graph, folder: Path, library: Library, device: torch.device, exact: bool) -> TensorRtSession:
    builder = Builder(library, architecture_of(device), exact)
    with torch.cuda.device(device):
        entry = builder.entry(graph, folder)
        return entry.load(lambda: builder.build(graph), lambda plan: TensorRtSession(library, plan, device))
