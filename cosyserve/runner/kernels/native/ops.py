"""`Ops` on the native kernels, for networks whose layers are native too."""

from typing import cast

import torch
from torch import Tensor, nn

from cosyserve.models.conv import Conv
from cosyserve.models.ops import Branch, Ops
from cosyserve.runner.kernels.native.layers import PANEL, Activation, NativeConv, NativeLinear, floats
from cosyserve.runner.kernels.native.library import Library


def _close(x: Tensor, branch: Branch | None, gate: Tensor | None = None) -> Tensor:
    """x + gate·branch"""
    if branch is None:
        return x
    if branch.linear is None:
        return x + branch.inputs if gate is None else torch.addcmul(x, branch.inputs, gate)
    linear = cast(NativeLinear, branch.linear)
    return linear.forward(branch.inputs, gate=gate, residual=floats(x, linear.out_features))


class NativeOps(Ops):
    def __init__(self, library: Library) -> None:
        self._library = library

    def embed(self, table: Tensor, ids: Tensor, positions: Tensor, rates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if table.dtype is not torch.bfloat16:
            raise ValueError(f"The native kernels can't read an embedding of {table.dtype}.")
        ids, positions, half = ids.long().contiguous(), positions.long().contiguous(), len(rates)
        x, cos, sin = (rates.new_empty(len(ids), width) for width in (table.shape[1], half, half))
        self._library.run(
            "embed", table, floats(rates, half), ids, positions, len(ids), *table.shape, half, x, cos, sin
        )
        return x, cos, sin

    def sample(self, logits: Tensor, history: Tensor, integers: Tensor, draws: Tensor) -> Tensor:
        """As `ras.sample`."""
        logits, integers = floats(logits, logits.shape[1]), integers.long().contiguous()
        tokens = integers.new_empty(len(logits))
        self._library.run("sample", logits, *logits.shape, history, integers, floats(draws, 2), tokens)
        return tokens

    def rms_bridge(
        self, x: Tensor, branch: Branch | None, weight: Tensor, eps: float, linear: nn.Linear, swiglu: bool = False
    ) -> tuple[Tensor, Tensor]:
        x, fused = _close(x, branch), swiglu and linear.out_features % (2 * PANEL) == 0
        activation = Activation.SWIGLU if fused else Activation.NONE
        out = cast(NativeLinear, linear).forward(x, (floats(weight, x.shape[-1]), None, eps), activation)
        return x, self.swiglu(out) if swiglu and not fused else out

    def layer_bridge(
        self, x: Tensor, branch: Branch, modulation: Tensor, linear: nn.Linear, gelu: bool = False
    ) -> tuple[Tensor, Tensor]:
        gate, gain, shift = floats(modulation, x.shape[-1]).unbind()
        x, activation = _close(x, branch, gate), Activation.GELU if gelu else Activation.NONE
        return x, cast(NativeLinear, linear).forward(x, (gain, shift, 1e-6), activation)

    def add_rms_norm(self, x: Tensor, delta: Tensor | None, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        width = len(weight)
        x, delta = floats(x, width), None if delta is None else floats(delta, width)
        total, out = torch.empty_like(x), torch.empty_like(x)
        self._library.run(
            "normalise", x, delta, x.numel() // width, width, floats(weight, width), None, eps, total, out
        )
        return total, out

    def conv_mish(self, conv: Conv, joined: Tensor) -> Tensor:
        return cast(NativeConv, conv).forward(joined, mish=True)

    def conv_extend(
        self, conv: Conv, joined: Tensor, x: Tensor | None, history: Tensor, advance: Tensor, alpha: Tensor
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        conv, width = cast(NativeConv, conv), conv.out_channels
        extended = joined.new_empty(len(joined), history.shape[1] + conv.times(joined), width)
        x = None if x is None else floats(x, width)
        total = None if x is None else torch.empty_like(x)
        conv.run(joined, total, residual=x, alpha=floats(alpha, width), joined=extended)
        return total, extended, self._join(history, None, None, advance, extended)

    def extend(self, history: Tensor, x: Tensor, advance: Tensor, alpha: Tensor | None = None) -> tuple[Tensor, Tensor]:
        rows, times, width = x.shape
        joined = x.new_empty(rows, history.shape[1] + times, width)
        return joined, self._join(history, floats(x, width), alpha, advance, joined)

    def _join(self, history: Tensor, x: Tensor | None, alpha: Tensor | None, advance: Tensor, joined: Tensor) -> Tensor:
        """Fills `joined`, or with no x just its first columns, and returns the next history."""
        rows, columns, width = history.shape
        history, after = floats(history, joined.shape[2]), joined.new_empty(rows, columns, width)
        sizes = rows, columns, joined.shape[1] - columns, width
        self._library.run("extend", history, x, alpha, advance.long().contiguous(), *sizes, joined, after)
        return after
