"""What the trainings share: the command line, the optimiser, and a loop of counted steps that resumes."""

import argparse
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from recipes.starter.language import IDS_PER_UNIT, MAX_TOKENS

SAVE_EVERY = 100  # steps


@dataclass(frozen=True)
class Run:
    folder: Path
    steps: int
    device: torch.device
    warm: bool = False  # it starts from the weights that the package has now
    rate: float = 1.0  # times the usual learning rates
    seed: int = 0

    def save(self, name: str, network: nn.Module) -> None:
        torch.save({key: value.cpu() for key, value in network.state_dict().items()}, self.folder / f"{name}.trained")


def start(description: str | None, can_warm: bool = True) -> Run:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    parser.set_defaults(warm=False)
    if can_warm:
        parser.add_argument("--warm", action="store_true", help="start from the weights that the package has now")
    parser.add_argument("--rate", type=float, default=1.0, help="times the usual learning rates (1)")
    parser.add_argument("--seed", type=int, default=0, help="another one gives other batches (0)")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return Run(args.folder, args.steps, device, args.warm, args.rate, args.seed)


class Training:
    """Muon on the hidden matrices and AdamW on the rest. The same command, after a kill, goes on where it was saved.

    torch's own Muon takes no convolution weights and iterates in bfloat16, which is slow on many CPUs.
    """

    def __init__(
        self, run: Run, name: str, network: nn.Module, is_hidden: Callable[[str], bool], muon: float, adam: float
    ) -> None:
        self._run, self._name, self._network, self._rates = run, name, network, (muon, adam)
        self._file = run.folder / f"{name}-{run.steps}-{run.seed}.saved"
        self._parameters = list(network.parameters())
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        rest: list[Tensor] = []
        for key, parameter in network.named_parameters():
            (by_shape[parameter.shape] if parameter.dim() > 1 and is_hidden(key) else rest).append(parameter)
        self._groups = list(by_shape.values())
        self._momenta = [torch.zeros_like(torch.stack(group).flatten(2)) for group in self._groups]
        self._adam = torch.optim.AdamW(rest, adam, (0.9, 0.98), weight_decay=0.01, fused=True)
        self._done = 0
        self._sums: dict[str, float] = defaultdict(float)
        if self._file.exists():
            self._done, weights, self._momenta, moments = torch.load(self._file, run.device, weights_only=True)
            network.load_state_dict(weights)
            self._adam.load_state_dict(moments)

    def __iter__(self) -> Iterator[float]:
        """The progress, 0 to 1, before each step. A step's random numbers follow from its number and the seed."""
        began = time.monotonic()
        while self._done < self._run.steps:
            random.seed(f"{self._run.seed} {self._done}")
            torch.manual_seed(random.getrandbits(32))
            yield self._done / self._run.steps
            self._done += 1
            if self._done % SAVE_EVERY == 0:
                draft = self._file.with_suffix(".draft")
                torch.save((self._done, self._network.state_dict(), self._momenta, self._adam.state_dict()), draft)
                draft.replace(self._file)
                figures = "  ".join(f"{key} {total / SAVE_EVERY:.4f}" for key, total in self._sums.items())
                print(f"{self._name} step {self._done}, {time.monotonic() - began:.0f} s  {figures}", flush=True)
                self._sums.clear()

    def step(self, loss: Tensor, **reported: Tensor) -> None:
        """Rates warm up over the first 2% and fall to zero over the last 60%."""
        progress = self._done / self._run.steps
        share = self._run.rate * min(1.0, 0.02 + progress / 0.02, (1 - progress) / 0.6)
        for key, value in reported.items():
            self._sums[key] += value.item()
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        nn.utils.clip_grad_norm_(self._parameters, 1.0, error_if_nonfinite=True)
        self._adam.param_groups[0]["lr"] = self._rates[1] * share
        self._adam.step()
        with torch.no_grad():
            for group, momentum in zip(self._groups, self._momenta, strict=True):
                gradient = torch.stack([p.grad for p in group if p.grad is not None]).flatten(2)
                momentum.mul_(0.95).add_(gradient)
                rate, shape = self._rates[0] * share, group[0].shape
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
