"""A CPU's counterpart of a GPU graph: native kernels' calls that are recorded once, and replayed as one."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from cosyserve.models.flow import Dit, FlowContext
from cosyserve.models.ops import Branch, Ops
from cosyserve.runner.kernels.native.library import Library
from cosyserve.runner.lm_attention import LmBatch
from cosyserve.sampling.params import Column

if TYPE_CHECKING:
    from cosyserve.runner.lm import LmRow

ADDED = cast(Branch, None)  # the native ops take this for a branch that is already in x


class ReplayedStep:
    """An LM step of one token a row."""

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


class ReplayedDit:
    """The DiT for one chunk's steps, which differ only in their input, their modulation and the context's step."""

    def __init__(self, library: Library, dit: Dit) -> None:
        self._library, self._dit = library, dit
        self._recorded: dict[FlowContext, tuple[Tensor, Tensor, Callable[[], None], Tensor]] = {}

    def __call__(
        self, inputs: Tensor, modulation: Tensor, rotary: tuple[Tensor, Tensor], context: FlowContext, ops: Ops
    ) -> Tensor:
        x, delta = self._dit.embed(inputs, context, ops)
        if context not in self._recorded:
            start, now = torch.empty_like(x), torch.empty_like(modulation)
            recording = self._library.record(lambda: self._dit.transform(start, ADDED, now, rotary, context, ops))
            self._recorded[context] = start, now, *recording
        start, now, replay, velocity = self._recorded[context]
        torch.add(x, delta, out=start)  # here, since torch's operators aren't recorded
        now.copy_(modulation)
        replay()
        return velocity.clone()
