"""Steps whose matrix products run in Triton too, so that what surrounds them needs no launch of its own."""

import math

import torch
import triton
from torch import Tensor, nn
from torch.nn import functional

from cosyserve.models.conv import Conv
from cosyserve.models.ops import Branch
from cosyserve.runner.kernels import tiles
from cosyserve.runner.kernels.bridge import close_branch_kernel, open_branch_kernel
from cosyserve.runner.kernels.conv import conv_extend_kernel, conv_mish_kernel
from cosyserve.runner.kernels.ops import TritonOps

LEAST_DEPTH = 16  # of a product on tensor cores


class FusedOps(TritonOps):
    """It keeps values that it derives from the weights, so it must not outlive a change to them."""

    def __init__(self, shared_memory: int) -> None:
        self._shared_memory = shared_memory
        self._folds: dict[tuple[nn.Linear, int], tuple[Tensor, Tensor, Tensor]] = {}

    def rms_bridge(
        self, x: Tensor, branch: Branch | None, weight: Tensor, eps: float, linear: nn.Linear, swiglu: bool = False
    ) -> tuple[Tensor, Tensor]:
        if branch is None or branch.linear is None:
            return super().rms_bridge(x, branch, weight, eps, linear, swiglu)
        x, scaled, moments = self._close(x, branch.inputs, branch.linear, None, weight)
        return x, self._open(scaled, moments, linear.weight, linear.bias, None, eps, "swiglu" if swiglu else "")

    def layer_bridge(
        self, x: Tensor, branch: Branch, modulation: Tensor, linear: nn.Linear, gelu: bool = False
    ) -> tuple[Tensor, Tensor]:
        if branch.linear is None:
            return super().layer_bridge(x, branch, modulation, linear, gelu)
        x, scaled, moments = self._close(x, branch.inputs, branch.linear, modulation[0], modulation[1])
        gains, bias, _ = self._fold(modulation, linear)
        return x, self._open(scaled, moments, linear.weight, bias, gains, 1e-6, "gelu" if gelu else "")

    def _fold(self, modulation: Tensor, linear: nn.Linear) -> tuple[Tensor, Tensor, Tensor]:
        """The gain and the shift through the product. The modulation is kept, so that its address stays its own."""
        key = linear, modulation.data_ptr()
        if key not in self._folds:
            gains, shifts = functional.linear(modulation[1:], linear.weight.float())
            self._folds[key] = gains, shifts + linear.bias, modulation
        return self._folds[key]

    def _close(
        self, x: Tensor, inputs: Tensor, linear: nn.Linear, gate: Tensor | None, gain: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        x, (width, depth) = x.contiguous(), linear.weight.shape
        rows = x.numel() // width
        tile = tiles.for_product("close", rows).within(self._shared_memory, inputs.element_size())
        grid = triton.cdiv(width, tile.breadth), triton.cdiv(rows, tile.height)
        results = torch.empty_like(x), torch.empty_like(x, dtype=inputs.dtype), x.new_empty(rows, 2, grid[0])
        close_branch_kernel[grid](
            *(inputs.contiguous(), linear.weight, linear.bias, gate, gain, x, *results, rows, width, depth),
            split=tile.split,
            **tile.options,
        )
        return results

    def _open(
        self,
        scaled: Tensor,
        moments: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        gains: Tensor | None,
        eps: float,
        activation: str,
    ) -> Tensor:
        (rows, _, count), halves = moments.shape, 2 if activation == "swiglu" else 1
        width, depth = len(weight) // halves, weight.shape[1]
        tile = tiles.for_product("swiglu" if halves == 2 else "open", rows)
        tile = tile.within(self._shared_memory, scaled.element_size(), halves)
        out = scaled.new_empty(*scaled.shape[:-1], width)
        open_branch_kernel[triton.cdiv(width, tile.breadth), triton.cdiv(rows, tile.height)](
            *(scaled, weight, bias, gains, moments, out, rows, eps, activation),
            *(count, triton.next_power_of_2(count), width, depth),
            split=tile.split,
            **tile.options,
        )
        return out

    def _conv_tile(self, kind: str, conv: Conv, columns: int) -> tiles.Tile | None:
        """None for a width that no tile divides."""
        depth = conv.weight.shape[1]
        tile = tiles.for_product(kind, columns)
        tile = tile._replace(breadth=math.gcd(tile.breadth, depth), step=math.gcd(tile.step, depth))
        return tile.within(self._shared_memory, conv.weight.element_size()) if tile.step >= LEAST_DEPTH else None

    def conv_mish(self, conv: Conv, joined: Tensor) -> Tensor:
        (width, depth, taps), rows, length = conv.weight.shape, len(joined), joined.shape[1] - conv.reach
        if not (tile := self._conv_tile("mish", conv, rows * length)):
            return super().conv_mish(conv, joined)
        out = joined.new_empty(rows, length, width)
        conv_mish_kernel[width // tile.breadth, triton.cdiv(rows * length, tile.height)](
            joined.contiguous(), _by_tap(conv), conv.bias, out, rows, length, width, depth, taps, **tile.options
        )
        return out

    def conv_extend(
        self, conv: Conv, joined: Tensor, x: Tensor | None, history: Tensor, advance: Tensor, alpha: Tensor
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        (rows, reach, width), length = history.shape, joined.shape[1] - conv.reach
        if not (tile := self._conv_tile("extend", conv, rows * length)):
            return super().conv_extend(conv, joined, x, history, advance, alpha)
        x, total = (None, None) if x is None else (x.contiguous(), x.new_empty(x.shape))
        results = total, joined.new_empty(rows, reach + length, width), history.new_empty(history.shape)
        conv_extend_kernel[rows + triton.cdiv(rows * length, tile.height), width // tile.breadth](
            *(joined.contiguous(), _by_tap(conv), conv.bias, x, history, advance.contiguous(), alpha, *results),
            *(history.stride(0), rows, length, reach, width, conv.kernel_size[0], conv.dilation[0]),
            **tile.options,
        )
        return results


def _by_tap(conv: Conv) -> Tensor:
    """[out, taps, in], which is how a packed weight already lies."""
    return conv.weight.transpose(1, 2).contiguous()
