"""Linear layers and convolutions whose weights are laid out for the native kernels."""

import enum

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cosyserve.models.conv import Conv
from cosyserve.runner.kernels.native.library import Library

PANEL = 16  # columns that are stored together
BLOCK = 64  # numbers that share a scale
WEIGHT_BLOCK_BYTES = PANEL * (BLOCK + 4)
WINOGRAD_TAPS = range(7, 17)  # fewer gain too little, and the kernel has no room for more

Norm = tuple[Tensor | None, Tensor | None, float]  # gain, shift and epsilon; with no shift, it is an RMS norm
NO_NORM: Norm = None, None, 0.0


class Bits(enum.IntEnum):
    """Of a product's weights and of its inputs. The value is how many times the work of the first it takes."""

    W8_X8 = 1
    W8_X16 = 2
    W16_X16 = 3


class Activation(enum.IntEnum):
    NONE = 0
    GELU = 1
    SWIGLU = 2


def floats(x: Tensor, width: int) -> Tensor:
    """The kernels trust their arguments, so a wrong one must stop here."""
    if x.dtype is not torch.float32 or x.shape[-1] != width:
        raise ValueError(f"A native kernel needs float32 rows of {width}, not {x.dtype} {tuple(x.shape)}.")
    return x.contiguous()


def _balance(weight: Tensor) -> Tensor:
    """A factor for each input channel, which moves half of its weights' size over to the input.

    Trained networks give small weights to their loudest channels, so this tames both sides. Mixed signs keep the
    rotation from gathering a row's mean into one number. It is NaN or infinite where a weight is.
    """
    plain = weight.numpy()
    with np.errstate(all="ignore"):
        sizes = np.sqrt(np.einsum("ij,ij->j", plain, plain))
        factors = np.sqrt(sizes / (np.median(sizes) or 1) + 0.05)
    return torch.from_numpy(factors * np.random.RandomState(0).choice([-1, 1], len(sizes))).float()


class NativeLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, bits: Bits, library: Library) -> None:
        super().__init__()
        self.bits, self._library = bits, library
        self.out_features, self.in_features = columns, width = weight.shape
        digits = 1 + (bits > Bits.W8_X8), 1 + (bits > Bits.W8_X16)
        shape = digits[1], -(-columns // PANEL), -(-width // BLOCK), WEIGHT_BLOCK_BYTES
        self.weight = nn.Buffer(torch.empty(shape, dtype=torch.uint8, device="cpu"))
        self.scales = nn.Buffer(torch.empty(shape[1] * PANEL, dtype=torch.float32, device="cpu"))
        self.balance = nn.Buffer(_balance(weight))
        self.bias = None if bias is None else nn.Buffer(floats(bias.detach(), columns))
        packed = self.weight, self.scales, self.balance, width, columns, *digits
        library.run("pack", *packed, floats(weight, width))
        self._fixed = *packed, self.bias

    def forward(
        self,
        x: Tensor,
        norm: Norm = NO_NORM,
        activation: Activation = Activation.NONE,
        gate: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        """residual + gate·activation(linear(norm(x))). SwiGLU needs halves that are whole panels."""
        x = floats(x, self.in_features)
        out = self._library.output(*x.shape[:-1], self.out_features >> (activation is Activation.SWIGLU))
        rows = x.numel() // self.in_features
        self._library.run("linear", *self._fixed, x, rows, *norm, activation, gate, residual, out)
        return out


def _evaluated(weight: Tensor) -> Tensor:
    """Each four taps as a polynomial's values at the points of Winograd's method; see conv.c."""
    points = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
    values = np.vander(points, 4, increasing=True) / (points[:, None] - points + np.eye(7)).prod(1, keepdims=True)
    pieces = functional.pad(weight.detach(), (0, -weight.shape[2] % 4))
    return torch.from_numpy(pieces.numpy().reshape(-1, 4) @ values.T).float().view(*weight.shape[:2], -1)


class NativeConv(Conv):
    """In float32. With `winograd`, a long filter takes half the multiplications, but then an output's last bits depend
    on a few inputs that come after it.
    """

    def __init__(self, conv: Conv, library: Library, winograd: bool = False) -> None:
        shape = conv.kernel_size[0], conv.stride[0], 0, conv.dilation[0], conv.groups
        super().__init__(conv.in_channels, conv.out_channels, *shape, device="meta")
        winograd = winograd and conv.kernel_size[0] in WINOGRAD_TAPS and conv.stride[0] == conv.groups == 1
        self._kernel = "winograd" if winograd else "convolve"
        grouped = (_evaluated(conv.weight) if winograd else conv.weight).unflatten(0, (conv.groups, -1))
        panels = functional.pad(grouped, (0, 0, 0, 0, 0, -grouped.shape[1] % PANEL)).unflatten(1, (-1, PANEL))
        self.weight = nn.Parameter(floats(panels.permute(0, 1, 4, 3, 2), PANEL), requires_grad=False)
        self.bias, self._library = conv.bias, library
        sizes = conv.in_channels, conv.out_channels, conv.groups, *conv.kernel_size, *conv.stride, *conv.dilation
        self._fixed = self.weight, self.bias, *sizes

    def forward(self, x: Tensor, mish: bool = False) -> Tensor:
        out = x.new_empty(len(x), self.times(x), self.out_channels)
        self.run(x, out, mish)
        return out

    def times(self, x: Tensor) -> int:
        return (x.shape[1] - self.reach - 1) // self.stride[0] + 1

    def run(
        self,
        x: Tensor,
        out: Tensor | None,
        mish: bool = False,
        residual: Tensor | None = None,
        alpha: Tensor | None = None,
        joined: Tensor | None = None,
    ) -> None:
        """With `alpha`, the result's snake fills the last columns of `joined`."""
        x, times = floats(x, self.in_channels), self.times(x)
        history = 0 if joined is None else joined.shape[1] - times
        self._library.run(
            self._kernel, *self._fixed, x, *x.shape[:2], times, mish, residual, out, alpha, joined, history
        )
