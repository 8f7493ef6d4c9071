"""A CPU's counterpart of a GPU graph: an LM step of one token a row, as one call of the native kernels."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from cosyserve.runner.kernels.native.library import Library
from cosyserve.runner.lm_attention import LmBatch
from cosyserve.sampling.params import Column

if TYPE_CHECKING:
    from cosyserve.runner.lm import LmRow


class ReplayedStep:
    def __init__(self, library: Library, step: Callable[..., tuple[Tensor, ...]], height: int, blocks: int) -> None:
        """`step(ids, batch, integers, floats)` must compute on the native kernels alone: nothing else is recorded."""
        ids, positions, rows = torch.arange(height).repeat(3, 1)
        table, integers = torch.zeros(height, blocks, dtype=torch.int32), rows.new_zeros(height, len(Column))
        floats = torch.zeros(height, 2, dtype=torch.float32)
        self._buffers = [tensor.numpy() for tensor in (ids, positions, table, integers, floats)]
        batch = LmBatch(positions, rows, rows * 0, rows[:, None], table)
        self._replay, self._outputs = library.record(lambda: step(ids, batch, integers, floats))

    def __call__(self, rows: Sequence["LmRow"]) -> tuple[Tensor, ...]:
        """The step's outputs, valid until the next call."""
        ids, positions, table, integers, floats = self._buffers
        for index, row in enumerate(rows):
            assert row.draw
            (ids[index],), positions[index], (integers[index], floats[index]) = row.ids, row.start, row.draw
            table[index, : len(row.blocks)] = row.blocks
        self._replay()
        return self._outputs
