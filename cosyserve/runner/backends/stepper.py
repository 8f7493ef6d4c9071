"""A stepper for a step that calls another back end."""

import weakref

import torch
from torch import Tensor

from cosyserve.runner.backends.binding import Binding
from cosyserve.runner.graphs import Bucket, CaptureError, Step, Stepper
from cosyserve.runner.platforms import Platform


class BoundStepper(Stepper):
    """Captures the step only if the back end allows it, and keeps the back end until the graphs have gone."""

    def __init__(self, name: str, step: Step, platform: Platform, binding: Binding) -> None:
        super().__init__(name, step, platform)
        self._capturable = binding.capturable
        # If one collection found them both, the engine's finalizer would run before any graph was destroyed.
        weakref.finalize(self, _destroy, self.buckets, self._graphs, binding)

    def __call__(self, *inputs: Tensor, bucketed: bool = True) -> tuple[Tensor, ...]:
        try:
            return super().__call__(*inputs, bucketed=bucketed and self._capturable)
        except CaptureError as error:
            raise CaptureError(f"{error} Or use --{self.name}-backend torch, which keeps the graphs.") from error


def _destroy(buckets: dict[tuple[torch.Size, ...], Bucket], graphs: list[torch.cuda.CUDAGraph], _kept: Binding) -> None:
    buckets.clear()
    graphs.clear()
