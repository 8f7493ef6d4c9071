"""The flow's view of earlier chunks through its paged cache, in torch. `kernels/flow_attention.py` is its twin."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from cosyserve.models.config import CHUNK_FRAMES
from cosyserve.models.flow import CONV_REACH, HEAD_SIZE, split_heads
from cosyserve.runner.flow_pages import FlowPages


@dataclass(frozen=True)
class FlowBatch:
    """One chunk for each of R rows, a row being one guidance branch of one stream."""

    table: Tensor  # [R, pages]: the pages of chunks 0, 1, …, and the current one's again to fill
    chunks: Tensor  # [R]
    frames: Tensor  # [R]: under 50 only in a stream's last chunk

    def first(self, rows: int) -> "FlowBatch":
        return FlowBatch(self.table[:rows], self.chunks[:rows], self.frames[:rows])


class PagedFlowContext:
    def __init__(self, pages: FlowPages, batch: FlowBatch) -> None:
        self.step = 0
        self._pages, self._batch = pages, batch

    def move_to(self, step: int) -> None:
        self.step = step

    @cached_property
    def _current(self) -> Tensor:
        return self._batch.table.gather(1, self._batch.chunks[:, None])[:, 0]

    @cached_property
    def _previous(self) -> Tensor:
        return self._batch.table.gather(1, (self._batch.chunks[:, None] - 1).clamp(min=0))[:, 0]

    @cached_property
    def _has_previous(self) -> Tensor:
        return (self._batch.chunks > 0)[:, None, None]

    def extend(self, conv: int, x: Tensor) -> Tensor:
        tails = self._pages.tails[:, self.step, conv]
        joined = torch.cat([torch.where(self._has_previous, tails.index_select(0, self._previous), 0), x], 1)
        tails[self._current] = joined[:, -CONV_REACH:].to(tails.dtype)
        return joined

    @cached_property
    def _bias(self) -> Tensor:
        batch = self._batch
        at = torch.arange(batch.table.shape[1] * CHUNK_FRAMES, device=batch.table.device)
        hidden = (at >= (batch.chunks * CHUNK_FRAMES + batch.frames)[:, None])[:, None, None]
        return torch.zeros_like(hidden, dtype=self._pages.tails.dtype).masked_fill(hidden, -torch.inf)

    @cached_property
    def _reads(self) -> Tensor:
        """Tiles of one head and one page, in an order that makes each head's keys contiguous."""
        table, cache = self._batch.table, self._pages.keys_values
        heads = torch.arange(2 * cache.shape[4], device=table.device).view(2, 1, -1, 1)
        return (table[:, None] * (cache.stride(0) // cache.stride(4)) + heads).flatten()

    @cached_property
    def _gathered(self) -> Tensor:
        """One buffer for every block and step: a fresh one would be paged in each time."""
        return self._pages.tails.new_empty(len(self._reads), CHUNK_FRAMES * HEAD_SIZE)

    def attend(self, block: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        heads, cache = split_heads(qkv, cos, sin), self._pages.keys_values
        rows, _, count, frames, _ = heads.shape
        new = heads[:, 1:]
        if frames < CHUNK_FRAMES:  # fill the page: a mask can't hide a NaN that an earlier owner left
            new = functional.pad(new, (0, 0, 0, CHUNK_FRAMES - frames))
        self._pages.write((self._current, self.step, block), new)
        seen = self._pages.read(self._reads, (self.step * cache.shape[2] + block) * 2 * count, self._gathered)
        if self._pages.scales is not None:  # a chunk sees itself unrounded
            own = torch.arange(rows, device=qkv.device)
            seen.view(2, rows, count, -1, CHUNK_FRAMES, HEAD_SIZE)[:, own, :, self._batch.chunks] = new
        keys, values = seen.view(2, rows, count, -1, HEAD_SIZE)
        out = functional.scaled_dot_product_attention(heads[:, 0], keys, values, self._bias)
        return out.transpose(1, 2).flatten(2)
