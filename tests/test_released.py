"""What was released keeps working: a program and a voice store from commit 19438bc.

To see that the program is a true one, set COSYSERVE_CHECKOUT to a checkout of that commit.
"""

import os
import shutil
import subprocess
import sys

import pytest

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
