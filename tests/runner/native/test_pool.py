"""The kernels' threads."""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from cosyserve.runner.kernels.native.layers import Bits, NativeLinear
from cosyserve.runner.kernels.native.library import load_library, runnable
from tests.support import wait_until

pytestmark = [pytest.mark.usefixtures("native"), pytest.mark.skipif(sys.platform != "linux", reason="/proc and fork")]


def test_many_callers_and_sleeping_threads_lose_no_task():
    random = torch.Generator().manual_seed(0)
    weight, x = torch.randn(512, 256, generator=random), torch.randn(12, 256, generator=random)
    alone, shared = (NativeLinear(weight, None, Bits.W8_X8, load_library(runnable()[0], threads)) for threads in (1, 7))
    expected = alone(x)

    def call(number):
        if number % 50 == 0:
            time.sleep(0.001)  # long enough for the threads to stop spinning
        rows = 1 + number % 12
        return torch.equal(shared(x[:rows]), expected[:rows])

    for callers in (1, 3):
        with ThreadPoolExecutor(callers) as pool:
            assert all(pool.map(call, range(1500)))


def test_sleeping_threads_are_woken_for_a_job_and_wake_their_caller():
    """Five tasks, each far longer than a thread spins, so whoever has none left must sleep."""
    before = set(Path("/proc/self/task").iterdir())
    library = load_library(runnable()[0], 4)
    threads = list(set(Path("/proc/self/task").iterdir()) - before)
    assert len(threads) == 3
    layer, x = NativeLinear(torch.ones(16, 1 << 16), None, Bits.W16_X16, library), torch.ones(250, 1 << 16)

    def asleep():
        return all((task / "stat").read_text().rpartition(")")[2].split()[0] == "S" for task in threads)

    def sleeps():
        return [re.search(r"\svoluntary_ctxt_switches:\s*(\d+)", (task / "status").read_text())[1] for task in threads]

    for _ in range(5):
        wait_until(asleep)
        earlier = sleeps()
        assert (layer(x) / (1 << 16) - 1).abs().max() < 1e-2
        wait_until(lambda: all(map(str.__ne__, earlier, sleeps())))  # noqa: B023


def test_its_threads_end_with_a_library():
    before = set(Path("/proc/self/task").iterdir())
    library = load_library(runnable()[0], 4)
    started = set(Path("/proc/self/task").iterdir()) - before
    assert len(started) == 3
    del library
    wait_until(lambda: not any(task.exists() for task in started))


def test_a_forked_child_works_alone_and_exits():
    code = """
import os, signal, torch
from cosyserve.runner.kernels.native.layers import Bits, NativeLinear
from cosyserve.runner.kernels.native.library import load_library, runnable
layer, x = NativeLinear(torch.randn(256, 100), None, Bits.W8_X8, load_library(runnable()[0], 3)), torch.randn(50, 100)
torch.set_num_threads(1)  # its own threads don't survive a fork
expected = layer(x)
for _ in range(40):  # each catches the threads somewhere else
    layer(x)
    if not (child := os.fork()):
        signal.alarm(20)
        same = all(torch.equal(layer(x), expected) for _ in range(3))
        del layer
        os._exit(not same)
    assert os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
