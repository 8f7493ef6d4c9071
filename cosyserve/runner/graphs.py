"""Runs a step eagerly, or on fixed buffers, one set per shape, which a GPU replays as a graph."""

import gc
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from cosyserve.runner.platforms import Platform

logger = logging.getLogger(__name__)

Step = Callable[..., tuple[Tensor, ...]]


def buckets(largest: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12, …, `largest`: padding wastes at most a third."""
    sizes = {base << shift for base in (1, 3) for shift in range(largest.bit_length())}
    return [*sorted(size for size in sizes if size < largest), largest]


def round_up(size: int, sizes: Sequence[int]) -> int:
    return next(bucket for bucket in sizes if bucket >= size)


@dataclass
class _Bucket:
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...] = ()
    graph: torch.cuda.CUDAGraph | None = None


class Stepper:
    """`step` takes and returns device tensors, never waits for the device, and does no harm when run twice.

    Call it inside its lane. Outputs are valid until the next call.
    """

    def __init__(self, name: str, step: Step, platform: Platform) -> None:
        self.around: Callable[[], AbstractContextManager[object]] = nullcontext  # the benchmark's stopwatch
        self._name, self._step, self._platform = name, step, platform
        self._buckets: dict[tuple[torch.Size, ...], _Bucket] = {}
        self._pool = torch.cuda.graph_pool_handle() if platform.is_gpu and platform.static else None

    def __call__(self, *inputs: Tensor, bucketed: bool = True) -> tuple[Tensor, ...]:
        """`bucketed=False` says that these shapes won't recur, or that this step can't be captured."""
        with self.around():
            return self._run(inputs, bucketed and self._platform.static)

    def _run(self, inputs: tuple[Tensor, ...], static: bool) -> tuple[Tensor, ...]:
        device, gpu = self._platform.device, self._platform.is_gpu
        if gpu:
            inputs = tuple(tensor if tensor.is_cuda else tensor.pin_memory() for tensor in inputs)
        if not static:
            return self._step(*(tensor.to(device, non_blocking=gpu) for tensor in inputs))
        shapes = tuple(tensor.shape for tensor in inputs)
        bucket = self._buckets.get(shapes) or _Bucket([torch.empty_like(tensor, device=device) for tensor in inputs])
        for buffer, tensor in zip(bucket.inputs, inputs, strict=True):
            buffer.copy_(tensor, non_blocking=gpu)
        if bucket.graph is not None:
            bucket.graph.replay()
            return bucket.outputs
        outputs = self._step(*bucket.inputs)  # the first run also compiles kernels and picks algorithms
        if shapes not in self._buckets:
            self._buckets[shapes] = bucket
            if gpu:
                self._capture(bucket)
        if not gpu:  # as a graph does, overwrite the last outputs, so that a caller who keeps them is found out
            bucket.outputs = bucket.outputs or outputs
            return tuple(buffer.copy_(output) for buffer, output in zip(bucket.outputs, outputs, strict=True))
        return outputs

    def _capture(self, bucket: _Bucket) -> None:
        # On the lane's own stream: graphs captured on one stream share a cuBLAS workspace, and can't overlap.
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # collecting another engine's graphs would spoil this capture
        try:
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                outputs = self._step(*bucket.inputs)
            finally:
                graph.capture_end()
        except Exception as error:
            self._pool = torch.cuda.graph_pool_handle()  # a failed capture may leave its pool marked as in use
            shape = tuple(bucket.inputs[0].shape)
            logger.warning(
                "The %s step at %s can't be captured as a graph, so it runs eagerly: %s", self._name, shape, error
            )
        else:
            bucket.graph, bucket.outputs = graph, outputs
        finally:
            if collecting:
                gc.enable()
