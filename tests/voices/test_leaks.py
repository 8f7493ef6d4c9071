"""Memory levels off when every request brings a new clip."""

import gc
import sys
import weakref
from pathlib import Path

import pytest

from cosyserve import Engine
from cosyserve.voices.library import MAX_REFERENCES
from tests.clips import file_of, speech


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) / 256


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_leaks_500_requests_each_with_a_new_reference_clip():
    alive, sizes = weakref.WeakSet(), []
    with Engine(device="cpu", cache_gb=0.1) as engine:  # small, so that every page is touched early
        for number in range(500):
            clip = file_of(speech()[: 48000 + 89 * (number * 7 % 500)])
            assert len(engine.speak("Hi.", ref_audio=clip, seed=0).samples)
            alive.add(engine.frontend.voices.reference(clip))
            if number % 100 == 99:
                sizes.append(resident_mib())
        print("MiB after each hundred:", [round(size) for size in sizes])
        assert len(alive) == MAX_REFERENCES
        assert sizes[-1] - sizes[2] < 7  # the mels of those 200 clips alone are 9 MiB
