"""What was released keeps working: a program and a voice store from commit 19438bc.

To see that the program is a true one, set COSYSERVE_CHECKOUT to a checkout of that commit.
"""

import os
import pickle
import shutil
import subprocess
import sys

import pytest

from cosyserve import Engine, EngineUnavailableError, Speech, SpokenSegment
from tests.serving import CLIP
from tests.support import DATA, ROOT


@pytest.mark.parametrize("part", ["python", "commands", "routes"])
def test_a_released_program_runs_on_a_released_store(tmp_path, part):
    shutil.copytree(DATA / "store_1", tmp_path / "data" / "cosyserve" / "voices")
    (tmp_path / "clip.wav").write_bytes(CLIP)
    env = {
        "PYTHONPATH": os.environ.get("COSYSERVE_CHECKOUT", str(ROOT)),
        "XDG_DATA_HOME": str(tmp_path / "data"),
        "no_proxy": "127.0.0.1",
    }
    subprocess.run([sys.executable, DATA / "program_19438bc.py", part], cwd=tmp_path, env=os.environ | env, check=True)


def test_a_released_pickle_finds_its_classes():
    assert pickle.loads(b"(ccosyserve.engine.speech\nSpeech\nccosyserve.engine.speech\nSpokenSegment\nt.") == (
        Speech,
        SpokenSegment,
    )


def test_arguments_that_were_taken_still_are():
    with Engine(device="cpu", dtype="float32", voice_aliases=[], drain_timeout=None) as engine:
        engine.release_memory_occupation()
        with pytest.raises(EngineUnavailableError):
            engine.speak("Hi.")
