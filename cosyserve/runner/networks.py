"""The loaded weights, in the form that the steps read: their checksums, and spoiling them on purpose."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from cosyserve.errors import WeightsMismatchError
from cosyserve.models.lm import Lm
from cosyserve.runner.backends.binding import Binding
from cosyserve.runner.backends.choose import Choice
from cosyserve.runner.flow import FlowSolver
from cosyserve.runner.vocoder import VocoderRunner


@dataclass(frozen=True)
class Networks:
    """All that comes from a checkpoint's weights, and none of the caches."""

    lm: Lm
    solver: FlowSolver
    flow_binding: Binding | None
    vocoder: VocoderRunner
    backends: tuple[Choice, ...]
    int8_pages: bool

    def tensors(self, skip: Collection[str] = ()) -> Iterator[tuple[str, Tensor]]:
        """But for those whose name holds any of `skip`."""
        return ((name, tensor) for name, tensor in self._all() if not any(part in name for part in skip))

    def _all(self) -> Iterator[tuple[str, Tensor]]:
        solver = self.solver
        modules = {"lm": self.lm, "flow": solver.conditioner, "flow.dit": solver.dit, "vocoder": self.vocoder.vocoder}
        for prefix, module in modules.items():
            yield from module.named_parameters(prefix)
            yield from module.named_buffers(prefix)
        yield "flow.modulations", solver.modulations


def _plain(tensor: Tensor) -> Tensor:
    return tensor.to_dense() if tensor.is_mkldnn else tensor


@torch.inference_mode()
def checksums(networks: Networks, skip: Collection[str] = ()) -> dict[str, str]:
    return {
        name: hashlib.sha256(_plain(tensor).cpu().contiguous().flatten().view(torch.uint8).numpy().data).hexdigest()
        for name, tensor in networks.tensors(skip)
    }


def overall_checksum(sums: Mapping[str, str]) -> str:
    return hashlib.sha256(repr(sorted(sums.items())).encode()).hexdigest()


def compare(sums: Mapping[str, str], snapshot: Mapping[str, str]) -> None:
    if differing := sorted(name for name in sums if sums[name] != snapshot.get(name)):
        raise WeightsMismatchError(
            f"{len(differing)} of {len(sums)} tensors differ from the snapshot: {', '.join(differing)}.", differing
        )


@torch.inference_mode()
def not_finite(networks: Networks) -> list[str]:
    extremes = ((name, torch.stack(_plain(tensor).aminmax())) for name, tensor in networks.tensors())
    return [name for name, pair in extremes if not pair.isfinite().all()]


@torch.inference_mode()
def scramble(networks: Networks, names: Collection[str]) -> None:
    generator = torch.Generator()
    for tensor in (tensor for name, tensor in networks.tensors() if name in names):
        row = torch.randint(-100, 100, tensor.shape[-1:], generator=generator).to(tensor.dtype)
        tensor.copy_(row.expand(tensor.shape).contiguous().to_mkldnn() if tensor.is_mkldnn else row)
