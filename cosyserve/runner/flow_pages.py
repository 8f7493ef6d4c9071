"""The flow's cache. A page holds all that a chunk leaves behind, so a stream's whole state is its list of pages."""

import functools

import torch
from torch import Tensor

from cosyserve.models.config import CHUNK_FRAMES, FlowConfig
from cosyserve.models.flow import CONV_REACH, HEAD_SIZE


class FlowPages:
    """Each guidance branch has its own part of a page, so the first axis counts those parts.

    In whole numbers, of 8 or 16 bits, each frame of each head has its own scale.
    """

    def __init__(self, config: FlowConfig, count: int, dtype: torch.dtype, device: torch.device, int8: bool) -> None:
        lead, empty = (
            (count * (2 if config.guidance else 1), config.steps),
            functools.partial(torch.empty, device=device),
        )
        shape = *lead, config.blocks, 2, config.width // HEAD_SIZE, CHUNK_FRAMES
        self.keys_values = empty(*shape, HEAD_SIZE, dtype=torch.int8 if int8 else dtype)
        self.scales = None if self.keys_values.is_floating_point() else empty(shape, dtype=torch.float32)
        dtype = dtype if dtype.is_floating_point else torch.bfloat16
        self.tails = empty(*lead, 2, CONV_REACH, config.width, dtype=dtype)  # the position convolutions' last inputs

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in (self.keys_values, self.scales, self.tails) if tensor is not None]

    def write(self, where: tuple[Tensor | int, ...], values: Tensor) -> None:
        """`where` indexes the leading axes."""
        if self.scales is not None:
            peak = torch.iinfo(self.keys_values.dtype).max
            self.scales[where] = scales = values.abs().amax(-1).float().clamp(min=1e-30) / peak
            values = (values / scales[..., None] + 0.5).floor()
        self.keys_values[where] = values.to(self.keys_values.dtype)

    def read(self, tiles: Tensor, first: int = 0, out: Tensor | None = None) -> Tensor:
        """[N, 50·64]. A tile is one head's keys or values in one page, and they are counted from `first`."""
        stored = self.keys_values.view(-1, CHUNK_FRAMES * HEAD_SIZE)[first:]
        if self.scales is None:
            return torch.index_select(stored, 0, tiles, out=out)
        scales = self.scales.view(-1, CHUNK_FRAMES, 1)[first:].index_select(0, tiles)
        return (
            (stored.index_select(0, tiles).view(-1, CHUNK_FRAMES, HEAD_SIZE) * scales).flatten(1).to(self.tails.dtype)
        )


def page_bytes(config: FlowConfig, dtype: torch.dtype, int8: bool = False) -> int:
    return sum(tensor.nbytes for tensor in FlowPages(config, 1, dtype, torch.device("meta"), int8).tensors)
