"""The steps between matrix products, in forms that become plain ONNX operators."""

import torch
from torch import Tensor
from torch.nn import functional

from cosyserve.models.ops import Ops


class PlainOps(Ops):
    """Leaves out torch's fused arithmetic, and casts by hand, since a strongly typed network promotes nothing."""

    def __init__(self, width: int = 0) -> None:
        self._width = width  # of a layer norm, which a trace must not read from a tensor

    def add_layer_norm(
        self, x: Tensor, delta: Tensor, gate: Tensor, gain: Tensor, shift: Tensor
    ) -> tuple[Tensor, Tensor]:
        x = x + delta.float() * gate
        return x, (functional.layer_norm(x, (self._width,), eps=1e-6) * gain + shift).to(delta.dtype)

    def extend(self, history: Tensor, x: Tensor, advance: Tensor, alpha: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if alpha is not None:
            x = x + torch.sin(x * alpha).square() / (alpha + 1e-9)
        return super().extend(history, x, advance)
