"""A model's settings and files, whether it lies in a folder, on the hub, in the package or in a formula."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from cosyserve.assets import ASSETS
from cosyserve.blame import rule_out_shortage
from cosyserve.errors import CheckpointError
from cosyserve.files import expanded
from cosyserve.models import hub
from cosyserve.models.config import ModelConfig
from cosyserve.models.flow import Flow
from cosyserve.models.lm import Lm
from cosyserve.models.seeded import SeededTensors, seeded_config
from cosyserve.models.settings import TEXT_FOLDER, read_config
from cosyserve.models.vocoder import Vocoder
from cosyserve.models.weights import N, StoredNetwork, read_tensors

NAMES = ("starter", "seeded", "cosyvoice3", "cosyvoice3-rl")


@dataclass(frozen=True)
class Checkpoint:
    config: ModelConfig
    folder: Path
    text_folder: Path
    seeded: bool = False  # its weights come by formula, and it has no networks for enrolment
    lm_file: str = "llm.pt"  # or an absolute path, after an update of the LM alone

    def source(self, file: str) -> Path:
        """What that file's weights are read or made from."""
        return self.folder / ("tensors.tsv" if self._by_formula(file) else file)

    def stamps(self) -> list[tuple[int, int] | None]:
        """Of the three networks' files: others once one is written to."""
        found: list[tuple[int, int] | None] = []
        for file in (self.lm_file, "flow.pt", "hift.pt"):
            try:
                stat = self.source(file).stat()
                found.append((stat.st_size, stat.st_mtime_ns))
            except OSError:  # reading it will say what is wrong
                found.append(None)
        return found

    def _by_formula(self, file: str) -> bool:
        return self.seeded and not Path(file).is_absolute()

    def _open(self, build: Callable[[], N], file: str) -> StoredNetwork[N]:
        with torch.device("meta"):
            network = build()
        tensors = SeededTensors(self.source(file), file) if self._by_formula(file) else read_tensors(self.source(file))
        return StoredNetwork(network, tensors, str(self.folder / file))

    def open_lm(self) -> StoredNetwork[Lm]:
        return self._open(lambda: Lm(self.config.lm), self.lm_file)

    def open_flow(self) -> StoredNetwork[Flow]:
        return self._open(lambda: Flow(self.config.flow), "flow.pt")

    def load_lm(self, device: torch.device, dtype: torch.dtype) -> Lm:
        return self.open_lm().fill(device, lambda _: dtype)

    def load_flow(self, device: torch.device, dtype: torch.dtype) -> Flow:
        """Only the DiT takes `dtype`: the rest is small, or runs once."""
        return self.open_flow().fill(device, lambda name: dtype if name.startswith("dit") else torch.float32)

    def load_vocoder(self, device: torch.device, pitch_dtype: torch.dtype) -> Vocoder:
        """Never in 16 bits, whose rounding can be heard. The source's phase integrates every error in F0."""
        stored = self._open(lambda: Vocoder(self.config.vocoder), "hift.pt")
        return stored.fill(device, lambda name: pitch_dtype if name.startswith("pitch") else torch.float32)


def seeded_checkpoint(folder: Path) -> Checkpoint:
    """From a folder with `tensors.tsv` and `qwen_config.json`. It borrows the starter's text tokenizer."""
    return Checkpoint(seeded_config(folder), folder, ASSETS / "starter" / TEXT_FOLDER, seeded=True)


@contextlib.contextmanager
def _looking_for(model: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives it as a path. What the system refuses of that is the name's fault."""
    if not isinstance(model, str | os.PathLike):
        raise CheckpointError(f"A model is a name or a path, not {type(model).__name__}.")
    try:
        yield expanded(model)
    except (OSError, ValueError) as error:
        rule_out_shortage(error, "the model")
        cause = getattr(error, "strerror", None) or error
        raise CheckpointError(f"The model {str(model)!r:.200} can't be opened: {cause}.") from error


def local_path(model: str | os.PathLike[str]) -> Path | None:
    """Absolute, where the name means a file or a folder that is there."""
    with _looking_for(model) as path:
        return path.absolute() if model not in NAMES and path.exists() else None


def lm_alone(model: str | os.PathLike[str]) -> Path | None:
    """The LM's file, where the name means that file, or a folder with `llm.pt` and nothing else of a model."""
    with _looking_for(model):
        path, files = local_path(model), hub.needed_files("llm.pt")
        if path and path.is_dir():
            return path / "llm.pt" if set(files) - set(hub.missing_files(path, files)) == {"llm.pt"} else None
        return path if path and path.is_file() else None


def open_checkpoint(model: str | os.PathLike[str]) -> Checkpoint:
    """`starter`, `cosyvoice3`, `cosyvoice3-rl`, `seeded`, a folder or a hub id. Reads the settings, not the weights."""
    if model == "seeded":
        return seeded_checkpoint(ASSETS / "seeded")
    lm_file = "llm.rl.pt" if model == "cosyvoice3-rl" else "llm.pt"
    files = hub.needed_files(lm_file)
    with _looking_for(model) as path:
        folder = ASSETS / "starter" if model == "starter" else path
        if model in ("cosyvoice3", "cosyvoice3-rl"):
            folder = hub.download(hub.COSYVOICE3, files)
        elif isinstance(model, str) and not folder.exists() and hub.is_hub_id(model):
            folder = hub.download(model, files)
        elif not folder.is_dir():
            raise CheckpointError(
                f"The model {str(model)!r:.400} is not a folder, a hub id such as {hub.COSYVOICE3}, "
                "or one of starter, cosyvoice3, cosyvoice3-rl and seeded."
            )
        if missing := hub.missing_files(folder, files):
            raise CheckpointError(f"The model folder {folder} lacks {', '.join(missing)}.")
    return Checkpoint(read_config(folder), folder, folder / TEXT_FOLDER, lm_file=lm_file)
