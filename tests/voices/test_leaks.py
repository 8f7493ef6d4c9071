"""Memory levels off when every request brings a new clip."""

import ctypes
import gc
import logging
import platform
import weakref
from pathlib import Path

import pytest

from cosyserve import Engine
from cosyserve.voices.library import MAX_REFERENCES
from tests.clips import file_of, speech


class Mallinfo(ctypes.Structure):
    _fields_ = (("_", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("__", ctypes.c_size_t * 2))
    _fields_ += (("in_arenas", ctypes.c_size_t), ("___", ctypes.c_size_t * 2))


def mib():
    """What malloc has handed out and not got back, and what is resident once it has returned the rest."""
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = Mallinfo
    info = libc.mallinfo2()
    libc.malloc_trim(0)
    return (info.mapped + info.in_arenas) / 2**20, int(Path("/proc/self/statm").read_text().split()[1]) / 256


@pytest.mark.heavy
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc's allocator")
def test_leaks_500_requests_each_with_a_new_reference_clip(caplog):
    caplog.set_level(logging.ERROR)  # pytest would keep each clip's warnings
    alive, sizes = weakref.WeakSet(), []
    with Engine(device="cpu", cache_gb=0.1) as engine:  # small, so that every page is touched early
        for number in range(500):
            clip = file_of(speech()[: 48000 + 89 * (number * 7 % 500)])
            assert len(engine.speak("Hi.", ref_audio=clip, seed=0).samples)
            alive.add(engine.frontend.voices.reference(clip))
            if number % 100 == 99:
                sizes.append(mib())
        allocated, resident = zip(*sizes, strict=True)
        print("MiB allocated and resident after each hundred:", [(round(a, 1), round(r)) for a, r in sizes])
        assert len(alive) == MAX_REFERENCES
        # The mels of the last 400 clips alone are 18 MiB. With no leak, this was measured at 0.2 MiB.
        assert allocated[-1] - allocated[0] < 2
        # For what bypasses malloc. Its arenas alone were seen to move this by 14 MiB while the above stood still.
        assert resident[-1] - resident[0] < 30
