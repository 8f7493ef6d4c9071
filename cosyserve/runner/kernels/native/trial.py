"""Gives each linear layer of a network as few bits as it can bear, by comparing with float32 on its own weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from cosyserve.heap import trim_heap
from cosyserve.runner.kernels.native.layers import Bits, NativeLinear
from cosyserve.runner.kernels.native.library import Library

SAMPLE_ROWS = 16  # of each call's input, on which a layer is judged
ROUND_SHARE = 0.05  # of all weights: how many get more bits before the network is run again


@dataclass(frozen=True)
class Verdict:
    bits: dict[str, Bits]
    error: float
    limit: float


def distance(ours: Tensor, expected: Tensor) -> float:
    return float((ours - expected).norm() / expected.norm())


class _StoredLinear(nn.Module):
    """Reads its weight at every call, so that the whole network is never in memory in float32."""

    def __init__(self, read: Callable[[], Tensor], bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.samples: list[Tensor] = []
        self._read, self._bias, self._dtype = read, bias, dtype

    def forward(self, x: Tensor) -> Tensor:
        trim_heap()  # the samples come to lie between freed weights, whose places are then too tight to be used again
        rows = x.flatten(0, -2)
        self.samples.append(rows[:: max(1, len(rows) // SAMPLE_ROWS)].clone())
        x, weight = (tensor.to(self._dtype).float() for tensor in (x, self._read()))
        return functional.linear(x, weight, self._bias).to(self._dtype).float()


class Trial:
    """Of the layers named in `least`, each from those bits up. `read` gives a layer's float32 weight by its name."""

    def __init__(
        self, network: nn.Module, least: Mapping[str, Bits], read: Callable[[str], Tensor], library: Library
    ) -> None:
        self._network, self._least, self._read, self._library = network, least, read, library
        self._biases = {name: network.get_submodule(name).state_dict().get("bias") for name in least}
        self._samples: dict[str, Tensor] = {}

    def pack(self, bits: Mapping[str, Bits]) -> dict[str, float]:
        """Puts native layers in place. Returns the errors of those whose inputs `plain` has seen."""
        errors = {}
        for name, own in bits.items():
            weight, bias = self._read(name), self._biases[name]
            self._network.set_submodule(name, layer := NativeLinear(weight, bias, own, self._library))
            if (x := self._samples.get(name)) is not None:
                expected = functional.linear(x, weight, bias)
                errors[name] = float(((layer(x) - expected).norm(dim=1) / expected.norm(dim=1)).nan_to_num().mean())
        return errors

    def plain(self, probe: Callable[[], Tensor], dtype: torch.dtype = torch.float32) -> Tensor:
        """The probe's output on torch's layers, with their weights, inputs and outputs rounded to `dtype`."""
        layers = {name: _StoredLinear(partial(self._read, name), self._biases[name], dtype) for name in self._least}
        for name, layer in layers.items():
            self._network.set_submodule(name, layer)
        output = probe()
        self._samples = {name: torch.cat(layer.samples) for name, layer in layers.items()}
        return output

    def fit(self, probe: Callable[[], Tensor], expected: Tensor, limit: float) -> Verdict:
        """After `plain`. Until the probe is within `limit` of what is expected, layers get more bits.

        Those go first that have the most error for their size, since size is what more bits cost.
        """
        bits = dict(self._least)
        errors = self.pack(bits)
        sizes = {name: self._network.get_submodule(name).get_buffer("weight")[0].numel() for name in bits}
        # Where float32 itself gives NaN, no number of bits will help.
        while not (error := distance(probe(), expected)) <= limit and expected.isfinite().all():
            raised, room = {}, ROUND_SHARE * sum(sizes.values())
            for name in sorted(errors, key=lambda name: errors[name] ** 2 / sizes[name], reverse=True):
                if room > 0 and bits[name] < max(Bits):
                    raised[name], room = Bits(bits[name] + 1), room - sizes[name]
            if not raised:
                break
            bits |= raised
            errors |= self.pack(raised)
        return Verdict(bits, error, limit)
