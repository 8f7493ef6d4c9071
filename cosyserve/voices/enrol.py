"""From a clip to a prompt, through the checkpoint's ONNX speech tokenizer and speaker encoder."""

import contextlib
import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from cosyserve.assets import ASSETS
from cosyserve.audio import features
from cosyserve.audio.clips import Samples, read_wav
from cosyserve.audio.packages import need_onnxruntime
from cosyserve.blame import rule_out_library, rule_out_shortage
from cosyserve.errors import CheckpointError, InvalidRequestError
from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import FRAMES_PER_TOKEN, SAMPLE_RATE
from cosyserve.models.files import SPEAKER_ENCODER_FILE, SPEECH_TOKENIZER_FILE
from cosyserve.models.open_file import OpenFile
from cosyserve.models.prompt import Prompt
from cosyserve.threads import on_passing_thread
from cosyserve.voices.sessions import GpuSession, first_output, open_session

T = TypeVar("T")

IDLE_SECONDS = 120.0  # the real tokenizer holds a gigabyte, and takes seconds to load
NICENESS = 10
CHECK_SECONDS = 0.05  # between looks at whether a clip that waits for its turn is still wanted

CheckWanted = Callable[[], None]  # called between the stages of slow work; it raises once the caller has left


def always_wanted() -> None:
    """The check for work that nobody can cancel."""


@contextlib.contextmanager
def in_turn(lock: "threading.RLock", check_wanted: CheckWanted) -> Iterator[None]:
    """Holds the lock, unless the caller leaves first."""
    while not lock.acquire(timeout=CHECK_SECONDS):
        check_wanted()
    try:
        check_wanted()
        yield
    finally:
        lock.release()


def _digest(file: OpenFile) -> bytes:
    return hashlib.sha256(file.sample()).digest()


class Enroller:
    """One clip at a time, on a few threads that yield to the engine's. The networks stay loaded while clips come.

    Their files are held open, so that they can be loaded after a trainer has deleted the model's folder.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self.files = checkpoint.folder / SPEECH_TOKENIZER_FILE, checkpoint.folder / SPEAKER_ENCODER_FILE
        self._held = {} if checkpoint.seeded else {path: OpenFile(path) for path in self.files}
        self._digests = {path: _digest(file) for path, file in self._held.items()}
        self.identity = [file.identity for file in self._held.values()]
        self._sessions: dict[Path, Any] = {}
        self._gpu: GpuSession | None = None
        self._timer: threading.Timer | None = None
        self.turn = threading.RLock()

    def check_available(self, param: str) -> None:
        if self._checkpoint.seeded:
            raise InvalidRequestError(
                "The model `seeded` has no networks to hear a clip with, so it can't clone or convert a voice. "
                "Use starter or cosyvoice3.",
                param,
            )

    def prompt(self, wav: bytes, check_wanted: CheckWanted = always_wanted) -> Prompt:
        """Of a clip as the store keeps it, so that it gives the same voice stored or not."""
        samples, rate = read_wav(wav)
        return self._in_background(lambda: self._prompt(torch.from_numpy(samples), rate, check_wanted), check_wanted)

    def tokens(self, samples: Samples, rate: int, check_wanted: CheckWanted = always_wanted) -> tuple[int, ...]:
        return self._in_background(lambda: self._tokens(torch.from_numpy(samples), rate), check_wanted)

    def speaker(self, samples: Samples, rate: int) -> torch.Tensor:
        narrow = features.at_rate(torch.from_numpy(samples), rate, features.ENROLMENT_RATE)
        return self._in_background(lambda: self._speaker(narrow), always_wanted)

    def move(self, device: torch.device | None, lock: contextlib.AbstractContextManager[object] | None = None) -> None:
        """Frees what it holds on a GPU. From now on the speech tokenizer runs on `device`, if that is a CUDA one.

        `lock` keeps it off the device while a graph is being captured there.
        """
        old, self._gpu = self._gpu, None
        if old:
            old.close()
        if device and device.type == "cuda" and not torch.version.hip:
            self._gpu = GpuSession(partial(self._location, self.files[0]), device.index or 0, lock or threading.RLock())

    def release(self) -> None:
        """Frees the networks. The next clip loads them again, on the CPU."""
        if self._timer:
            self._timer.cancel()
        self.move(None)
        self._unload()

    def _unload(self) -> None:
        self._sessions.clear()
        if gpu := self._gpu:
            gpu.unload()

    def _in_background(self, work: Callable[[], T], check_wanted: CheckWanted) -> T:
        def yielding() -> T:
            if sys.platform == "linux":  # where a priority is a thread's own, and passes to those it starts
                with contextlib.suppress(OSError):
                    os.nice(NICENESS)
            return work()

        with in_turn(self.turn, check_wanted):
            if self._timer:
                self._timer.cancel()
            try:
                return on_passing_thread(yielding)
            finally:
                self._timer = threading.Timer(IDLE_SECONDS, self._unload)
                self._timer.daemon = True
                self._timer.start()

    def _tokens(self, audio: torch.Tensor, rate: int) -> tuple[int, ...]:
        heard = features.tokenizer_input(features.at_rate(audio, rate, features.ENROLMENT_RATE))[None].numpy()
        tokens = self._run(self.files[0], heard, np.array([heard.shape[2]], np.int32))
        vocabulary = self._checkpoint.config.flow.speech_vocabulary
        if tokens.dtype.kind != "i" or not ((tokens >= 0) & (tokens < vocabulary)).all():
            raise CheckpointError(f"{self.files[0]} doesn't match the model, whose tokens are 0 to {vocabulary - 1}.")
        return tuple(tokens.tolist())

    def _prompt(self, audio: torch.Tensor, rate: int, check_wanted: CheckWanted) -> Prompt:
        narrow = features.at_rate(audio, rate, features.ENROLMENT_RATE)
        mel = features.prompt_mel(features.at_rate(audio, rate, SAMPLE_RATE))
        tokens = self._tokens(narrow, features.ENROLMENT_RATE)[: len(mel) // FRAMES_PER_TOKEN]
        check_wanted()
        return Prompt(tokens, mel[: FRAMES_PER_TOKEN * len(tokens)].contiguous(), self._speaker(narrow))

    def _speaker(self, narrow: torch.Tensor) -> torch.Tensor:
        speaker = self._run(self.files[1], features.speaker_input(narrow)[None].numpy())
        size = self._checkpoint.config.flow.speaker_size
        if len(speaker) != size or not np.isfinite(speaker).all():
            raise CheckpointError(f"{self.files[1]} doesn't match the model, which takes {size} finite values.")
        return torch.tensor(speaker, dtype=torch.float32)

    def _location(self, path: Path) -> Path:
        if _digest(self._held[path]) != self._digests[path]:
            raise CheckpointError(f"{path} was overwritten after the model was loaded. Update the weights, or restart.")
        return self._held[path].location

    def _run(self, path: Path, *inputs: NDArray[Any]) -> NDArray[Any]:
        onnxruntime = need_onnxruntime("Enrolling a voice")
        gpu = self._gpu if path == self.files[0] else None  # the speaker encoder is small
        if gpu and (output := gpu.run(onnxruntime, inputs)) is not None:
            return output
        session = self._sessions.get(path)
        location = path if session else self._location(path)
        try:
            if session is None:
                session = self._sessions[path] = open_session(onnxruntime, location)
            return first_output(session, inputs)
        except Exception as error:  # ONNX Runtime's errors share no base
            rule_out_shortage(error, path)
            ours = ASSETS / "starter" / path.name
            rule_out_library(lambda: first_output(open_session(onnxruntime, ours), inputs), "onnxruntime")
            raise CheckpointError(
                f"{path} can't be run; it may be cut off, or be another model's. ({error})"
            ) from error
