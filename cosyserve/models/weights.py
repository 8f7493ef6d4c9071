"""Filling a network from a file's tensors."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import torch
from torch import Tensor

from cosyserve.errors import CheckpointError
from cosyserve.models.flow import Flow
from cosyserve.models.lm import Lm
from cosyserve.models.tensor_names import Part, parts
from cosyserve.models.vocoder import Vocoder

N = TypeVar("N", Lm, Flow, Vocoder)

_WEIGHT_NORM = (
    (".parametrizations.weight.original0", ".parametrizations.weight.original1"),
    (".weight_g", ".weight_v"),
)


def _read(tensors: Mapping[str, Tensor], part: Part, origin: str) -> Tensor:
    tensor = tensors.get(part.name)
    stem = part.name.removesuffix(".weight")
    for gain_name, direction_name in _WEIGHT_NORM:
        if tensor is None and stem + gain_name in tensors and stem + direction_name in tensors:
            direction = tensors[stem + direction_name].float()
            gain = _read(tensors, Part(stem + gain_name, (len(direction),) + (1,) * (direction.dim() - 1)), origin)
            # Summed in float64, so that every CPU gets the same weights, and so the same key for a plan.
            tensor = direction * (gain / direction.flatten(1).double().norm(dim=1).float().view_as(gain))
    if tensor is None:
        raise CheckpointError(f"{origin} has no tensor {part.name}. Is it from a CosyVoice3 model of these sizes?")
    if tuple(tensor.shape) != part.shape:
        raise CheckpointError(
            f"{origin} doesn't match the model's settings: {part.name} is {tuple(tensor.shape)}, not {part.shape}."
        )
    return tensor


class StoredNetwork(Generic[N]):
    """A network on the meta device, and the tensors that fill it. `origin` names their file in errors."""

    def __init__(self, network: N, tensors: Mapping[str, Tensor], origin: str) -> None:
        self.network: N = network
        self._tensors, self._origin = tensors, origin
        self._layout = parts(network)
        _refuse_extra_layers(tensors, {part.name for found in self._layout.values() for part in found}, origin)

    def read(self, name: str, device: torch.device, dtype: torch.dtype) -> Tensor:
        """One of the network's parameters."""
        sizes = [part.shape[0] for part in self._layout[name]]
        whole = torch.empty(sum(sizes), *self._layout[name][0].shape[1:], dtype=dtype, device=device)
        for part, rows in zip(self._layout[name], whole.split(sizes), strict=True):
            rows.copy_(_read(self._tensors, part, self._origin))
        return whole

    def fill(self, device: torch.device, dtype_of: Callable[[str], torch.dtype | None]) -> N:
        """A parameter with no dtype is left unread."""
        state = {name: self.read(name, device, dtype) for name in self._layout if (dtype := dtype_of(name))}
        self.network.load_state_dict(state, strict=False, assign=True)
        return self.network.requires_grad_(False).eval()


def _refuse_extra_layers(tensors: Mapping[str, Tensor], wanted: set[str], origin: str) -> None:
    """Files may hold tensors that we don't use, but more layers than the settings say would speak garbage."""

    def kind(name: str) -> str:
        return ".".join("#" if piece.isdigit() else piece for piece in name.split("."))

    kinds = {kind(name) for name in wanted}
    for name in tensors:
        if name not in wanted and kind(name) in kinds:
            raise CheckpointError(f"{origin} doesn't match the model's settings, which have no place for {name}.")
