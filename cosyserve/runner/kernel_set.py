"""The kernels that the runners use: Triton's, the native ones, or torch's with NumPy's for a CPU's small steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cosyserve.models.config import LmConfig
from cosyserve.models.flow import FlowContext, WholeContext
from cosyserve.models.lm import LmAttention
from cosyserve.models.ops import Ops
from cosyserve.runner.flow_attention import FlowBatch, PagedFlowContext
from cosyserve.runner.flow_pages import FlowPages
from cosyserve.runner.graphs import ROUNDED_TOLERANCE, Step, Stepper
from cosyserve.runner.kernels.host import HostOps, host_lm_attention
from cosyserve.runner.kernels.native.attention import NativeFlowContext, NativeLmAttention, NativeWholeContext
from cosyserve.runner.kernels.native.ops import NativeOps
from cosyserve.runner.lm_attention import LmBatch, PagedLmAttention
from cosyserve.runner.platforms import Platform
from cosyserve.sampling import host, ras


@dataclass(frozen=True)
class KernelSet:
    ops: Ops
    sample: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    lm_attention: Callable[[LmConfig, Tensor, LmBatch], LmAttention]
    flow_context: Callable[[FlowPages, FlowBatch], PagedFlowContext]
    fused: Ops | None = None  # on offer in place of `ops`
    whole_context: Callable[[Tensor], FlowContext] = WholeContext
    turns_qkv: bool = False  # its LM attention applies the rotary angles to its input, in place

    def stepper(self, name: str, step: Step, platform: Platform, tolerance: float = ROUNDED_TOLERANCE) -> Stepper:
        """For a step that takes the ops first."""
        fused = partial(step, self.fused) if self.fused else None
        return Stepper(name, partial(step, self.ops), platform, fused, tolerance)


def kernels_for(platform: Platform) -> KernelSet:
    if library := platform.native:
        attention = partial(NativeLmAttention, library), partial(NativeFlowContext, library)
        ops = NativeOps(library)
        return KernelSet(ops, ops.sample, *attention, None, partial(NativeWholeContext, library), turns_qkv=True)
    if platform.device.type == "cpu" and not (platform.triton or platform.static):
        if platform.dtype == torch.float32:  # NumPy has no bfloat16
            return KernelSet(HostOps(), host.sample, host_lm_attention, PagedFlowContext)
        return KernelSet(Ops(), host.sample, PagedLmAttention, PagedFlowContext)
    if not platform.triton:
        return KernelSet(Ops(), ras.sample, PagedLmAttention, PagedFlowContext)
    from cosyserve.runner.kernels.flow_attention import TritonFlowContext
    from cosyserve.runner.kernels.fused import FusedOps
    from cosyserve.runner.kernels.lm_attention import TritonLmAttention
    from cosyserve.runner.kernels.ops import TritonOps
    from cosyserve.sampling import kernel

    # They need tensor cores, and float32, where it is asked for or is all that there is, must not become TF32.
    fused = None
    if platform.fuse and platform.is_gpu and platform.dtype == torch.bfloat16:
        gpu: Any = torch.cuda.get_device_properties(platform.device)  # whose stub lacks this field
        fused = FusedOps(gpu.shared_memory_per_block_optin)
    return KernelSet(TritonOps(), kernel.sample, TritonLmAttention, TritonFlowContext, fused)


def table_width(needed: int, usual: int, largest: int, platform: Platform) -> int:
    """Triton kernels stop at each row's end, so one width serves every graph. torch reads the whole width."""
    if not platform.static:
        return needed
    return max(needed, largest) if platform.triton else max(usual, 1 << (needed - 1).bit_length())
