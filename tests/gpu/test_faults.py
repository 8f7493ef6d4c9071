"""Faults that leave CUDA unfit for the rest of its process, so each is made in a process of its own."""

import contextlib
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest
import torch

from cosyserve import GenerationError
from cosyserve.engine.worker import Worker
from cosyserve.models.checkpoint import seeded_checkpoint
from cosyserve.options import EngineOptions
from cosyserve.runner.graphs import CaptureError, Stepper
from cosyserve.runner.lane import Lane
from tests.crowd import voice
from tests.support import ROOMY, SMALL, build_loop, generating, spoil

pytestmark = pytest.mark.gpu


def apart(function, gpu):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, gpu).result()


def capture_a_host_wait(gpu):
    platform = gpu("float32")
    with Lane(platform).active():
        Stepper("test", lambda x: (x + x.sum().item(),), platform)(torch.ones(2))


def test_a_failed_capture_names_its_first_error_and_the_remedy(gpu):
    with pytest.raises(CaptureError, match=r"(?s)not permitted when stream is capturing.*--eager"):
        apart(capture_a_host_wait, gpu)


def read_out_of_bounds(gpu):
    small, platform = seeded_checkpoint(SMALL), gpu(eager=True)
    loop = build_loop(small, platform, EngineOptions(vocoder_backend="torch"), ROOMY)
    with pytest.MonkeyPatch.context() as patch:
        spoil(patch, loop.lm.lm.head, lambda logits, _: logits[torch.full((1,), 99, device="cuda")].sum().item())
        worker = Worker(loop)
        with pytest.raises(GenerationError):
            list(worker.stream(generating(voice(small, 0), 20)))
    worker.close()


def test_a_sticky_error_stops_the_engine(real_cuda, gpu, capfd):
    with contextlib.suppress(BrokenProcessPool):  # torch may then abort the process, as it frees pinned memory
        apart(read_out_of_bounds, gpu)
    assert re.search("(?s)loop has died.*device-side assert", capfd.readouterr().err)
