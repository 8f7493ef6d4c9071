"""The recorded speech as one long track per voice, clean or roughened like a user's clip."""

import io
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import soundfile
import torch
from numpy.typing import NDArray
from torch import Tensor

from cosyserve.models.config import SAMPLES_PER_TOKEN
from recipes.starter.sizes import VOICES
from recipes.starter.training import Run

BLOCK_TOKENS = 250  # features are taken, and damage is drawn, ten seconds at a time


def _decode(file: NDArray[np.uint8]) -> Tensor:
    return torch.from_numpy(soundfile.read(io.BytesIO(file.tobytes()), dtype="float32")[0])


class Corpus:
    """`audio` and `tokens`, each [voice, time] at its own rate."""

    def __init__(self, run: Run, most_blocks: int | None = None) -> None:
        stored = [np.load(run.folder / f"{voice}.npz") for voice in VOICES]
        blocks = min(len(voice["tokens"]) for voice in stored) // BLOCK_TOKENS
        self.length = min(blocks, most_blocks or blocks) * BLOCK_TOKENS
        with ThreadPoolExecutor(4) as pool:
            audio = [torch.cat(list(pool.map(_decode, np.split(v["files"], v["file_ends"][:-1])))) for v in stored]

        def track(voices: list[Tensor], per_token: int) -> Tensor:
            return torch.stack([voice[: self.length * per_token] for voice in voices]).to(run.device)

        self.audio = track(audio, SAMPLES_PER_TOKEN)
        self.audio += 1e-4 * torch.randn_like(self.audio)  # digital silence would dominate a log-spectral loss
        self.tokens = track([torch.from_numpy(voice["tokens"]).long() for voice in stored], 1)

    def features(self, extract: Callable[[Tensor], Tensor], rough: bool) -> Tensor:
        """[voice, frames, bins], from a function of 24 kHz samples that gives [frames, bins]."""
        blocks = self.audio.view(-1, BLOCK_TOKENS * SAMPLES_PER_TOKEN)
        found = torch.cat([extract(_roughen(block) if rough else block) for block in blocks])
        return found.unflatten(0, (len(VOICES), -1))


def kept(run: Run, name: str, make: Callable[[], Any]) -> Any:
    """Tensors that take minutes to make, from the folder if an earlier run left them there."""
    if not (file := run.folder / f"{name}.kept").exists():
        torch.save(make(), draft := file.with_suffix(".draft"))
        draft.replace(file)
    return torch.load(file, run.device, weights_only=True)


def _roughen(audio: Tensor) -> Tensor:
    """Another level, tilt and bandwidth, with noise or with its silences gated."""
    spectrum = torch.fft.rfft(audio)
    hertz = torch.linspace(1, 12000, len(spectrum), device=audio.device)
    top, bottom = random.choice([3600, 5500, 7800, 12000, 12000]), random.choice([0, 0, 80, 250])
    shape = ((hertz + 200) / 1000) ** random.uniform(-0.3, 0.3) * ((hertz <= top) & (hertz > bottom))
    audio = torch.fft.irfft(spectrum * shape)
    if random.random() < 0.3:
        frames = audio.view(-1, 240)
        audio = (frames * (frames.std(1, keepdim=True) > 3e-4)).flatten()
    else:
        audio = audio + 10 ** random.uniform(-4, -2) * torch.randn_like(audio)
    return audio * 10 ** random.uniform(-0.6, 0.3)


def crops(track: Tensor, voices: Tensor, starts: Tensor, length: int) -> Tensor:
    """track[voice, start : start + length] for each row."""
    return track[voices[:, None], starts[:, None] + torch.arange(length, device=track.device)]


def draw(rows: int, low: int, high: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """A voice and a start for each row."""
    return torch.randint(len(VOICES), (rows,), device=device), torch.randint(low, high, (rows,), device=device)
