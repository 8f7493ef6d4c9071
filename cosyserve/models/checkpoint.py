"""A model's settings and files, whether it lies in a folder, on the hub, in the package or in a formula."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from cosyserve.assets import ASSETS
from cosyserve.blame import rule_out_shortage
from cosyserve.errors import CheckpointError
from cosyserve.files import expanded
from cosyserve.models import hub
from cosyserve.models.config import ModelConfig
from cosyserve.models.files import DEEPSPEED_FILE, in_folder, missing_files, needed_files, weights_file
from cosyserve.models.flow import Flow
from cosyserve.models.lm import Lm
from cosyserve.models.seeded import SeededTensors, seeded_config
from cosyserve.models.settings import TEXT_FOLDER, read_config
from cosyserve.models.tensor_files import read_tensors
from cosyserve.models.vocoder import Vocoder
from cosyserve.models.weights import N, StoredNetwork

logger = logging.getLogger(__name__)

NAMES = ("starter", "seeded", "cosyvoice3", "cosyvoice3-rl")


@dataclass(frozen=True)
class Checkpoint:
    config: ModelConfig
    folder: Path
    text_folder: Path
    seeded: bool = False  # its weights come by formula, and it has no networks for enrolment
    lm_file: str = "llm.pt"  # or an absolute path, where the LM came alone
    flow_file: str = "flow.pt"
    vocoder_file: str = "hift.pt"

    def source(self, file: str) -> Path:
        """What that file's weights are read or made from."""
        return self.folder / ("tensors.tsv" if self._by_formula(file) else file)

    def stamps(self) -> list[tuple[int, int] | None]:
        """Of the three networks' files: others once one is written to."""
        found: list[tuple[int, int] | None] = []
        for file in (self.lm_file, self.flow_file, self.vocoder_file):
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
        return self._open(lambda: Flow(self.config.flow), self.flow_file)

    def load_lm(self, device: torch.device, dtype: torch.dtype) -> Lm:
        return self.open_lm().fill(device, lambda _: dtype)

    def load_flow(self, device: torch.device, dtype: torch.dtype) -> Flow:
        """Only the DiT takes `dtype`: the rest is small, or runs once."""
        return self.open_flow().fill(device, lambda name: dtype if name.startswith("dit") else torch.float32)

    def load_vocoder(self, device: torch.device, pitch_dtype: torch.dtype) -> Vocoder:
        """Never in 16 bits, whose rounding can be heard. The source's phase integrates every error in F0."""
        stored = self._open(lambda: Vocoder(self.config.vocoder), self.vocoder_file)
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
    """The LM's file, where the name means that file, or a folder with it and nothing else of a model."""
    with _looking_for(model):
        if (path := local_path(model)) and path.is_dir():
            file, *others = needed_files(has := in_folder(path), "llm")
            if has(DEEPSPEED_FILE) and not any(map(has, (file, *others))):
                return path / DEEPSPEED_FILE
            return None if others else path / file
        return path if path and path.is_file() else None


def _find(model: str | os.PathLike[str], lm: str | None) -> Path:
    with _looking_for(model) as path:
        name, at, revision = model.partition("@") if isinstance(model, str) else ("", "", "")
        if model == "starter":
            return ASSETS / "starter"
        if isinstance(model, str) and not local_path(model):
            hub_id = hub.COSYVOICE3 + at + revision if name in ("cosyvoice3", "cosyvoice3-rl") else model
            if hub.is_hub_id(hub_id):
                return hub.download(hub_id, lm)
        if not (path.is_dir() or (lm and path.is_file())):
            raise CheckpointError(
                f"The model {str(model)!r:.400} is not a folder, a hub id such as {hub.COSYVOICE3}, "
                "or one of starter, cosyvoice3, cosyvoice3-rl and seeded."
            )
        return path


def _open_folder(folder: Path, lm: str | None) -> Checkpoint:
    with _looking_for(folder):
        if missing := missing_files(has := in_folder(folder), lm):
            raise CheckpointError(f"The model folder {folder} lacks {', '.join(missing)}.")
        lm_file, flow_file, vocoder_file = (weights_file(has, stem) for stem in (lm or "llm", "flow", "hift"))
    return Checkpoint(read_config(folder), folder, folder / TEXT_FOLDER, False, lm_file, flow_file, vocoder_file)


def _over_base(lm_file: Path, base: str | os.PathLike[str]) -> Checkpoint:
    if "llm_decoder.weight" not in read_tensors(lm_file):  # before gigabytes are downloaded for it
        raise CheckpointError(f"{lm_file} is not CosyVoice3's LM, which is the one file that makes a model alone.")
    logger.info("%s is an LM alone, so the rest comes from %s. --base-model names another.", lm_file, base)
    rest = open_checkpoint(base) if base == "seeded" else _open_folder(_find(base, None), None)
    return replace(rest, lm_file=str(lm_file))


def open_checkpoint(model: str | os.PathLike[str], base: str | os.PathLike[str] = "cosyvoice3") -> Checkpoint:
    """A name, a hub id, a folder, or an LM alone, which takes the rest from `base`. Reads settings, not weights."""
    if model == "seeded":
        return seeded_checkpoint(ASSETS / "seeded")
    is_tuned = isinstance(model, str) and model.partition("@")[0] == "cosyvoice3-rl" and not local_path(model)
    path = _find(model, lm := "llm.rl" if is_tuned else "llm")
    return _over_base(lm_file, base) if (lm_file := lm_alone(path)) else _open_folder(path, lm)
