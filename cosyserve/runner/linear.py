"""Weights laid out, and if asked quantised, for the device's matrix products."""

import logging

import numpy as np
import torch
from torch import Tensor, nn

from cosyserve.errors import ConfigurationError
from cosyserve.models.conv import Conv
from cosyserve.runner.platforms import Platform

logger = logging.getLogger(__name__)

MIN_PACKED_WEIGHTS = 500_000  # under this, oneDNN's cost per call outweighs its better kernel
USUAL_ROWS = 100  # a flow chunk; only a hint for the layout


class PackedLinear(nn.Module):
    """The same product, with the weight reordered once instead of at every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.ops.mkldnn._reorder_linear_weight(linear.weight, USUAL_ROWS))
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, self.weight, self.bias, "none", [], "")
        return out


class Int8Linear(nn.Module):
    """Weights scaled per channel and inputs per token, so that an outlier coarsens only its own row."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.float()
        self.scales = nn.Buffer(weight.abs().amax(1).clamp(min=1e-12) / 127)
        quantised = (weight / self.scales[:, None]).round().to(torch.int8)
        self.weight = nn.Buffer(torch.ops.onednn.qlinear_prepack(quantised, [USUAL_ROWS, linear.in_features]))
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)
        self.bias = None if linear.bias is None else nn.Buffer(linear.bias.data.float())
        # Without VNNI, pairs of products are summed in 16 bits, which 8-bit inputs would overflow.
        self._peak = 127 if torch.cpu._is_vnni_supported() else 63

    def _product(self, quantised: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise.default(
            *(quantised, 1.0, self._peak + 1, self.weight, self.scales, self._zeros),
            *(None, 1.0, 0, torch.float32, "none", [], ""),
        )

    def forward(self, x: Tensor) -> Tensor:
        scale = x.abs().amax(-1, keepdim=True).float().clamp_(min=1e-12).div_(self._peak)
        out = self._product((x / scale).add_(self._peak + 1.5).to(torch.uint8))  # the half rounds
        return (out.mul_(scale) if self.bias is None else torch.addcmul(self.bias, out, scale, out=out)).to(x.dtype)


class TwoDigitInt8Linear(Int8Linear):
    """For the LM, whose inputs have outliers: each is sent as two rows, its rounded value and what rounding lost.

    A step is bound by reading the weights, so the second row is nearly free.
    """

    def forward(self, x: Tensor) -> Tensor:
        values, base = x.float().numpy(), 2 * self._peak
        with np.errstate(invalid="ignore"):  # a NaN passes through the scale
            scale = np.maximum(np.abs(values).max(-1, keepdims=True), 1e-12) / self._peak
            exact = values / scale
            rounded = np.rint(exact)
            digits = np.concatenate([rounded, (exact - rounded) * base]) + (self._peak + 1.5)
            both = self._product(torch.from_numpy(digits.astype(np.uint8))).numpy()
            out = (both[: len(values)] + both[len(values) :] / base) * scale
        return torch.from_numpy(out if self.bias is None else out + self.bias.numpy()).to(x.dtype)


def pack_convs(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, Conv):
            module.pack()


def pack_linears(layers: nn.ModuleList, platform: Platform, int8: type[Int8Linear] = Int8Linear) -> None:
    """Replaces the linear children of each layer, on a CPU."""
    if platform.device.type != "cpu":
        return
    try:
        for layer in layers:
            for name, child in list(layer.named_children()):
                if isinstance(child, nn.Linear) and (platform.int8 or child.weight.numel() >= MIN_PACKED_WEIGHTS):
                    packed = int8(child) if platform.int8 else PackedLinear(child)
                    packed(child.weight[:1])  # a missing kernel shows only when it is called
                    setattr(layer, name, packed)
    except (AttributeError, RuntimeError) as error:
        if platform.int8:
            raise ConfigurationError(f"This torch has no int8 kernels here ({error}). Use --dtype auto.") from error
        logger.warning("Plain matrix products run, since oneDNN can't (%s). A torch built with it is faster.", error)
