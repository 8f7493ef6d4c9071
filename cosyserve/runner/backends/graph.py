"""A chunk step as every back end sees it: a pure function of named tensors, with the shapes that it accepts."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor, nn

ROWS = "rows"  # always a first axis. Rows don't affect each other, so a batch can be split along it
OPSET = 18

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Axis:
    """An axis of `times · size + plus` entries."""

    size: str
    times: int = 1
    plus: int = 0

    def __str__(self) -> str:
        return self.size + (f"_times_{self.times}" * (self.times > 1)) + (f"_plus_{self.plus}" * (self.plus > 0))


@dataclass(frozen=True)
class Port:
    name: str
    dtype: torch.dtype
    axes: tuple[int | Axis, ...]

    @property
    def batched(self) -> bool:
        return self.axes[0] == Axis(ROWS)

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(axis if isinstance(axis, int) else axis.times * sizes[axis.size] + axis.plus for axis in self.axes)


class Profile(NamedTuple):
    least: Sizes
    usual: Sizes
    most: Sizes


@dataclass(frozen=True)
class Signature:
    network: str
    dtype: torch.dtype  # of the weights and the arithmetic
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    profile: Profile


@dataclass(frozen=True)
class Graph:
    """Holds weights of its own, so drop it once its back end is running."""

    signature: Signature
    step: nn.Module  # from the inputs to the outputs, each in the signature's order
    example: Callable[[Sizes], list[Tensor]]  # plausible inputs, with rows at different positions
    settings: object
    sources: tuple[ModuleType, ...]  # the code that `step` runs

    def digest(self) -> str:
        """Of all that an export depends on, without the cost of one. It is the same on every machine."""
        digest = hashlib.sha256(repr((OPSET, self.signature, self.settings)).encode())
        for module in self.sources:
            digest.update(inspect.getsource(module).encode())
        for name, weight in self.step.state_dict().items():
            digest.update(name.encode())
            digest.update(weight.cpu().contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()
