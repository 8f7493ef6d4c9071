"""Binds torch tensors to a graph's ports, in the same way for ONNX Runtime and TensorRT."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.graph import ROWS, Axis, Port, Signature


class Session(Protocol):
    alignment: int  # bytes
    capturable: bool  # in a CUDA graph

    def execute(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
        """Fills `outputs`. Every tensor is contiguous, aligned, of its port's dtype, and inside the profile."""


class Binding:
    """Called like the graph's torch step. Too many rows are split, and any other shape it can't take is refused."""

    def __init__(self, signature: Signature, session: Session) -> None:
        self.signature, self.capturable, self._session = signature, session.capturable, session

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        sizes, most = self._sizes(inputs), self.signature.profile.most[ROWS]
        pairs, results = list(zip(self.signature.inputs, inputs, strict=True)), []
        for start in range(0, sizes[ROWS], most):
            given = {p.name: self._fit(x[start : start + most] if p.batched else x, p) for p, x in pairs}
            part = sizes | {ROWS: min(most, sizes[ROWS] - start)}
            outputs = {p.name: self._empty(p.shape(part), p.dtype, inputs[0].device) for p in self.signature.outputs}
            self._session.execute(given, outputs)
            results.append(tuple(outputs.values()))
        return results[0] if len(results) == 1 else tuple(torch.cat(parts) for parts in zip(*results, strict=True))

    def _sizes(self, inputs: Sequence[Tensor]) -> dict[str, int]:
        network, (least, _, most) = self.signature.network, self.signature.profile
        sizes: dict[str, int] = {}
        for port, tensor in zip(self.signature.inputs, inputs, strict=True):
            if tensor.dim() == len(port.axes):
                for axis, length in zip(port.axes, tensor.shape, strict=True):
                    if isinstance(axis, Axis):
                        sizes.setdefault(axis.size, (length - axis.plus) // axis.times)
                if tensor.shape == port.shape(sizes):
                    continue
            raise BackendError(f"The {network}'s {port.name} can't be {tuple(tensor.shape)} at {sizes}.")
        for name, size in sizes.items():
            if size < least[name] or (size > most[name] and name != ROWS):
                raise BackendError(
                    f"The {network}'s graph takes {name} from {least[name]} to {most[name]}, not {size}. "
                    f"Use --{network}-backend torch, which has no such limit."
                )
        return sizes

    def _fit(self, tensor: Tensor, port: Port) -> Tensor:
        if tensor.dtype == port.dtype and tensor.is_contiguous() and tensor.data_ptr() % self._session.alignment == 0:
            return tensor
        return self._empty(tensor.shape, port.dtype, tensor.device).copy_(tensor)

    def _empty(self, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
        size, alignment = math.prod(shape), self._session.alignment
        room = torch.empty(size + alignment // dtype.itemsize, dtype=dtype, device=device)
        return room[-room.data_ptr() % alignment // dtype.itemsize :][:size].view(*shape)
