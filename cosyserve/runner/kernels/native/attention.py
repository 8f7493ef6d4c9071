"""The LM's and the flow's attention on the native kernels."""

import torch
from torch import Tensor

from cosyserve.models.config import CHUNK_FRAMES, LmConfig
from cosyserve.models.flow import HEAD_SIZE, WholeContext
from cosyserve.runner.flow_attention import FlowBatch, PagedFlowContext
from cosyserve.runner.flow_pages import FlowPages
from cosyserve.runner.kernels.native.layers import floats
from cosyserve.runner.kernels.native.library import Argument, Library
from cosyserve.runner.lm_attention import LmBatch


class NativeLmAttention:
    def __init__(self, library: Library, config: LmConfig, cache: Tensor, batch: LmBatch) -> None:
        self._library, self._config, self._cache = library, config, floats(cache, config.head_size)
        sizes = len(batch.positions), config.heads, config.kv_heads, config.head_size, cache.shape[1]
        places = batch.positions.long().contiguous(), batch.rows.long().contiguous(), batch.table.int().contiguous()
        self._fixed = *sizes, *places, batch.table.shape[1]
        self._width = config.width + 2 * config.kv_heads * config.head_size

    def __call__(self, layer: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        out, half = qkv.new_empty(qkv.shape[0], self._config.width), self._config.head_size // 2
        angles = floats(cos, half), floats(sin, half)
        self._library.run("lm_attend", floats(qkv, self._width), *angles, self._cache, layer, out, *self._fixed)
        return out


def _attend(library: Library, qkv: Tensor, cos: Tensor, sin: Tensor, heads: int, *pages: Argument) -> Tensor:
    qkv, (rows, frames, _) = floats(qkv, 3 * heads * HEAD_SIZE), qkv.shape
    out = library.output(rows, frames, heads * HEAD_SIZE)
    angles = floats(cos, HEAD_SIZE // 2), floats(sin, HEAD_SIZE // 2)
    library.run("flow_attend", qkv, *angles, rows, frames, heads, *pages, out)
    return out


class NativeFlowContext(PagedFlowContext):
    """On pages of whole numbers. It lays each tile out in its own way, so no other context can read them."""

    def __init__(self, library: Library, pages: FlowPages, batch: FlowBatch) -> None:
        super().__init__(pages, batch)
        self._library = library
        if pages.keys_values.dtype not in (torch.int16, torch.int8):
            raise ValueError(f"The native kernels can't read pages of {pages.keys_values.dtype}.")
        # Each step's share of a page counts as a page, so that a recorded call finds the step in this table.
        self._table = batch.table.long().contiguous() * pages.keys_values.shape[1]
        chunks = batch.chunks.long().contiguous()
        self._places = self._table, self._table.shape[1], chunks, chunks * CHUNK_FRAMES + batch.frames

    def move_to(self, step: int) -> None:
        self._table += step - self.step
        super().move_to(step)

    def attend(self, block: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        cache, scales = self._pages.keys_values, self._pages.scales
        _, _, blocks, _, heads, _, _ = cache.shape
        tiles = blocks * 2 * heads, block * 2 * heads
        return _attend(self._library, qkv, cos, sin, heads, cache, cache.itemsize, scales, *tiles, *self._places)


class NativeWholeContext(WholeContext):
    """`visible` [B, 1, 1, F] hides only each row's end. The keys pass through pages that last for one block."""

    def __init__(self, library: Library, visible: Tensor) -> None:
        super().__init__(visible)
        self._library, self._lengths = library, visible.flatten(1).sum(1)

    def attend(self, block: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        rows, chunks, heads = len(qkv), -(-qkv.shape[1] // CHUNK_FRAMES), qkv.shape[2] // (3 * HEAD_SIZE)
        pages = torch.empty(rows * chunks, 2 * heads, CHUNK_FRAMES, HEAD_SIZE, dtype=torch.int16)
        scales = qkv.new_empty(pages.shape[:-1])
        places = torch.arange(rows * chunks), chunks, torch.zeros_like(self._lengths), self._lengths
        return _attend(self._library, qkv, cos, sin, heads, pages, pages.itemsize, scales, 2 * heads, 0, *places)
