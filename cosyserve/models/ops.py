"""The networks' steps, in the sizes that a platform may replace with a kernel of its own."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cosyserve.models.conv import Conv


class Branch(NamedTuple):
    """What a block adds to the residual stream. Its last product is put off, so that a kernel can do both at once."""

    inputs: Tensor
    linear: nn.Linear | None = None

    def value(self) -> Tensor:
        return self.inputs if self.linear is None else self.linear(self.inputs)


class Ops:
    """The torch versions, which define the result. Residual streams (`x`) are float32 at every dtype.

    A bridge leads from one branch of a transformer to the next: it adds the one to x, and takes the norm of the sum
    through the first product of the other. It returns the new x, and that product.
    """

    def embed(self, table: Tensor, ids: Tensor, positions: Tensor, rates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The LM's input, and the cosines and sines of its rotary angles."""
        angles = positions[..., None] * rates
        return functional.embedding(ids, table).float(), angles.cos(), angles.sin()

    def rms_bridge(
        self, x: Tensor, branch: Branch | None, weight: Tensor, eps: float, linear: nn.Linear, swiglu: bool = False
    ) -> tuple[Tensor, Tensor]:
        x, normed = self.add_rms_norm(x, branch.value() if branch else None, weight, eps)
        return x, self.swiglu(linear(normed)) if swiglu else linear(normed)

    def layer_bridge(
        self, x: Tensor, branch: Branch, modulation: Tensor, linear: nn.Linear, gelu: bool = False
    ) -> tuple[Tensor, Tensor]:
        """`modulation` is the gate, gain and shift of `add_layer_norm`."""
        x, normed = self.add_layer_norm(x, branch.value(), *modulation)
        return x, functional.gelu(linear(normed), approximate="tanh") if gelu else linear(normed)

    def conv_mish(self, conv: Conv, joined: Tensor) -> Tensor:
        return functional.mish(conv(joined))

    def conv_extend(
        self, conv: Conv, joined: Tensor, x: Tensor | None, history: Tensor, advance: Tensor, alpha: Tensor
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        """x + conv(joined), and `extend` of that. With no x, `extend` of the convolution alone."""
        total = None if x is None else x + conv(joined)
        return total, *self.extend(history, conv(joined) if total is None else total, advance, alpha)

    def add_rms_norm(self, x: Tensor, delta: Tensor | None, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        """x + delta, and its RMS norm in the weight's dtype."""
        if delta is not None:
            x = x + delta
        return x, torch.rms_norm(x, weight.shape, weight.float(), eps).to(weight.dtype)

    def swiglu(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.chunk(2, -1)
        return functional.silu(gate) * up

    def add_layer_norm(
        self, x: Tensor, delta: Tensor, gate: Tensor, gain: Tensor, shift: Tensor
    ) -> tuple[Tensor, Tensor]:
        """x + gate·delta, and its layer norm times `gain` plus `shift`, in delta's dtype."""
        x = torch.addcmul(x, delta, gate)
        if gain.dim() == 1:
            normed = functional.layer_norm(x, x.shape[-1:], gain, shift, 1e-6)
        else:  # a modulation per row, as in training
            normed = torch.addcmul(shift, functional.layer_norm(x, x.shape[-1:], eps=1e-6), gain)
        return x, normed.to(delta.dtype)

    def extend(self, history: Tensor, x: Tensor, advance: Tensor, alpha: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """A causal convolution's input, and its history for the next chunk.

        Joins history [B, H, C] and x [B, T, C], after snake where `alpha` is given. The next
        history is the H columns that precede column `advance` [B] of x.
        """
        if alpha is not None:
            x = torch.addcdiv(x, torch.sin(x * alpha).square(), alpha + 1e-9)
        joined = torch.cat([history.to(x.dtype), x], 1)
        columns = advance[:, None] + torch.arange(history.shape[1], device=x.device)
        return joined, take_columns(joined, columns).to(history.dtype)


def take_columns(x: Tensor, columns: Tensor) -> Tensor:
    """x [B, T, C] at each row's own columns [B, N]."""
    return x.gather(1, columns[..., None].expand(-1, -1, x.shape[2]))
