"""What the four trainings share: the command line, the optimiser, and a loop that runs against the clock."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from recipes.starter.language import IDS_PER_UNIT, MAX_TOKENS


@dataclass(frozen=True)
class Run:
    folder: Path
    seconds: float
    device: torch.device
    round: int  # rounds after the first go on from the saved weights

    @property
    def resumes(self) -> bool:
        return self.round > 1

    def resume(self, name: str, network: nn.Module) -> None:
        if self.resumes:
            network.load_state_dict(torch.load(self.folder / f"{name}.trained", weights_only=True))

    def save(self, name: str, network: nn.Module) -> None:
        torch.save({key: value.cpu() for key, value in network.state_dict().items()}, self.folder / f"{name}.trained")


def start(description: str | None) -> Run:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--round", type=int, default=1, help="up to 2 for the LM and the tokenizer, and 3 for the flow")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return Run(args.folder, 60 * args.minutes, torch.device("cuda" if torch.cuda.is_available() else "cpu"), args.round)


class Optimiser:
    """Muon on the hidden matrices and AdamW on the rest.

    torch's own Muon takes no convolution weights and iterates in bfloat16, which is slow on many CPUs.
    """

    def __init__(
        self, network: nn.Module, is_hidden: Callable[[str], bool], muon_rate: float, adam_rate: float
    ) -> None:
        self._parameters = list(network.parameters())
        self._rates = muon_rate, adam_rate
        self._by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        rest: list[Tensor] = []
        for name, parameter in network.named_parameters():
            (self._by_shape[parameter.shape] if parameter.dim() > 1 and is_hidden(name) else rest).append(parameter)
        self._momenta: dict[torch.Size, Tensor | float] = dict.fromkeys(self._by_shape, 0.0)
        self._adam = torch.optim.AdamW(rest, adam_rate, (0.9, 0.98), weight_decay=0.01, fused=True)

    def step(self, loss: Tensor, progress: float) -> None:
        """Rates warm up over the first 2% and fall to zero over the last 60%."""
        share = min(1.0, 0.02 + progress / 0.02, (1 - progress) / 0.6)
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        nn.utils.clip_grad_norm_(self._parameters, 1.0)
        self._adam.param_groups[0]["lr"] = self._rates[1] * share
        self._adam.step()
        with torch.no_grad():
            for shape, group in self._by_shape.items():
                gradient = torch.stack([p.grad for p in group if p.grad is not None]).flatten(2)
                self._momenta[shape] = momentum = gradient + 0.95 * self._momenta[shape]
                rate = self._rates[0] * share
                update = _orthogonalise(gradient + 0.95 * momentum) * max(1, shape[0] / gradient.shape[2]) ** 0.5
                torch._foreach_mul_(group, 1 - 0.05 * rate)
                torch._foreach_add_(group, list(update.reshape(-1, *shape)), alpha=-rate)


def _orthogonalise(matrices: Tensor) -> Tensor:
    tall = matrices.shape[1] > matrices.shape[2]
    x = nn.functional.normalize(matrices.mT if tall else matrices, dim=(1, 2))  # type: ignore[arg-type]
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


def clock(name: str, seconds: float, losses: dict[str, Tensor]) -> Iterator[float]:
    """Yields the progress, 0 to 1, until the time is up, and now and then prints `losses`."""
    began, steps, reports = time.monotonic(), 0, 0
    while (progress := (time.monotonic() - began) / seconds) < 1:
        yield progress
        steps += 1
        if progress * 12 >= reports:
            reports += 1
            figures = "  ".join(f"{key} {value.item():.4f}" for key, value in losses.items())
            print(f"{name} {progress:4.0%} step {steps}  {figures}", flush=True)


class SharedParts(nn.Module):
    """A parametrisation that adds vectors for a speech token's three parts to its row, so rare tokens learn too."""

    def __init__(self, vocabulary: int, width: int, spread: float) -> None:
        super().__init__()
        self.units = nn.Parameter(spread * torch.randn(vocabulary // IDS_PER_UNIT, 1, 1, width))
        self.ends = nn.Parameter(spread * torch.randn(2, 1, width))
        self.lefts = nn.Parameter(spread * torch.randn(MAX_TOKENS, width))

    def forward(self, table: Tensor) -> Tensor:
        shared = (self.units + self.ends + self.lefts).flatten(0, 2)
        return table + nn.functional.pad(shared, (0, 0, 0, len(table) - len(shared)))
