"""The kernels that the runners use: Triton's, or torch's with NumPy's for a CPU's small steps."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cosyserve.models.config import LmConfig
from cosyserve.models.lm import LmAttention
from cosyserve.models.ops import Ops
from cosyserve.runner.flow_attention import PagedFlowContext
from cosyserve.runner.kernels.host import HostOps, host_lm_attention
from cosyserve.runner.lm_attention import LmBatch, PagedLmAttention
from cosyserve.runner.platforms import Platform
from cosyserve.sampling import host, ras


@dataclass(frozen=True)
class KernelSet:
    ops: Ops
    sample: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    lm_attention: Callable[[LmConfig, Tensor, LmBatch], LmAttention]
    flow_context: type[PagedFlowContext]


def kernels_for(platform: Platform) -> KernelSet:
    if platform.device.type == "cpu" and not (platform.triton or platform.static):
        if platform.dtype == torch.float32:  # NumPy has no bfloat16
            return KernelSet(HostOps(), host.sample, host_lm_attention, PagedFlowContext)
        return KernelSet(Ops(), host.sample, PagedLmAttention, PagedFlowContext)
    if not platform.triton:
        return KernelSet(Ops(), ras.sample, PagedLmAttention, PagedFlowContext)
    from cosyserve.runner.kernels.flow_attention import TritonFlowContext
    from cosyserve.runner.kernels.lm_attention import TritonLmAttention
    from cosyserve.runner.kernels.ops import TritonOps
    from cosyserve.sampling import kernel

    return KernelSet(TritonOps(), kernel.sample, TritonLmAttention, TritonFlowContext)


def table_width(needed: int, usual: int, largest: int, platform: Platform) -> int:
    """Triton kernels stop at each row's end, so one width serves every graph. torch reads the whole width."""
    if not platform.static:
        return needed
    return max(needed, largest) if platform.triton else max(usual, 1 << (needed - 1).bit_length())
