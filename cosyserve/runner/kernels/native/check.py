"""Whether a library that loads also gives the right answers on this CPU."""

import torch

from cosyserve.models.conv import Conv
from cosyserve.models.flow import HEAD_SIZE
from cosyserve.runner.kernels.native.attention import NativeWholeContext
from cosyserve.runner.kernels.native.layers import BLOCK, Bits, NativeConv, NativeLinear
from cosyserve.runner.kernels.native.library import Library


def computes_correctly(library: Library) -> bool:
    """Tries the three inner loops, which are all that differs between instruction sets, on a few tiles."""
    random, conv = torch.Generator().manual_seed(0), Conv(BLOCK, 80, 1, device="meta")
    shapes = (80, BLOCK), (80,), (1, 7, BLOCK), (1, 7, 3 * HEAD_SIZE)
    weight, bias, x, qkv = (torch.randn(shape, generator=random).float() for shape in shapes)
    conv.load_state_dict({"weight": weight[..., None], "bias": bias}, assign=True)
    layers = NativeLinear(weight, bias, Bits.W16_X16, library), NativeConv(conv, library)
    expected = (x[:, :, None] * weight).sum(3) + bias
    if not all(torch.allclose(layer(x), expected, atol=0.05) for layer in layers):
        return False
    angles, (q, k, v) = x.new_zeros(1, 7, HEAD_SIZE // 2), qkv[0].chunk(3, 1)
    attended = NativeWholeContext(library, x.new_ones(1, 1, 1, 7).bool()).attend(0, qkv, angles.cos(), angles.sin())
    weights = ((q[:, None] * k).sum(2) / HEAD_SIZE**0.5).softmax(1)
    return torch.allclose(attended[0], (weights[..., None] * v).sum(1), atol=0.01)
