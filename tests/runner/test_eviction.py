"""The caches on disk are bounded, and lose what was used least recently."""

import os
import subprocess
import sys

import pytest
from filelock import FileLock

from cosyserve.runner.backends import store
from cosyserve.runner.backends.store import Entry
from cosyserve.runner.kernels.native import verdicts
from cosyserve.runner.kernels.native.layers import Bits
from cosyserve.runner.kernels.native.trial import Verdict
from tests.support import ROOT

TRAINER = """
import pathlib, random, sys
from cosyserve.runner.backends import store
store.MAX_BYTES, folder, keys = 300, pathlib.Path(sys.argv[1]), random.Random(sys.argv[2])
for _ in range(150):
    plan = bytes([key := keys.randrange(8)]) * 100
    assert store.Entry(folder, "flow", ".plan", (key,)).load(lambda: plan, bytes) == plan
"""


def age(folder):
    """A minute passes."""
    for path in folder.iterdir():
        os.utime(path, (then := path.stat().st_mtime - 60, then))


def entry(folder, key):
    return Entry(folder, "flow-sm_89", ".plan", (key,))


def load(folder, keys):
    for key in keys:
        assert entry(folder, key).load((100 * key).encode, len) == 100
        age(folder)


def kept(folder):
    return "".join(sorted(path.read_text()[0] for path in folder.glob("*.plan")))


@pytest.fixture(autouse=True)
def room_for_three(monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 300, raising=False)
    monkeypatch.setattr(verdicts, "MAX_FILES", 3, raising=False)


def test_the_plans_that_were_used_least_recently_go_with_their_locks(tmp_path):
    load(tmp_path, "abcade")
    assert kept(tmp_path) == "ade"
    assert len(list(tmp_path.glob("*.lock"))) <= 3


def test_what_was_built_ahead_and_a_users_own_files_stay(tmp_path):
    (tmp_path / "mine.plan").write_text("m" * 1000)
    (tmp_path / f"{entry(tmp_path, 'r').stem}-{store._checksum(b'r')}.plan").write_text("r")  # an earlier release's
    assert entry(tmp_path, "a").build(lambda: b"a" * 100)[1]
    load(tmp_path, "ab")
    path, built = entry(tmp_path, "b").build(bytes)
    assert (path.read_text(), built) == ("b" * 100, False)
    load(tmp_path, "cdefg")
    assert kept(tmp_path) == "abefgmr"
    assert entry(tmp_path, "r").read(bytes) == b"r"


def test_a_dead_builds_draft_goes_and_a_live_ones_stays(tmp_path):
    dead, live = (tmp_path / f"{entry(tmp_path, key).stem}.tmp" for key in "xy")
    dead.write_bytes(bytes(100)), live.write_bytes(bytes(100))
    age(tmp_path)
    with FileLock(live.with_suffix(".lock")):
        load(tmp_path, "abc")
    assert (dead.exists(), live.exists(), kept(tmp_path)) == (False, True, "abc")


def test_a_plan_larger_than_the_whole_cache_is_kept_until_the_next(tmp_path):
    load(tmp_path, "a")
    entry(tmp_path, "b").load(lambda: b"b" * 1000, len)
    assert kept(tmp_path) == "b"


def test_processes_that_evict_each_others_plans_each_get_their_own(tmp_path):
    command = [sys.executable, "-c", TRAINER, tmp_path]
    trainers = [subprocess.Popen([*command, seed], cwd=ROOT, stderr=subprocess.PIPE, text=True) for seed in "ab"]
    assert [(trainer.communicate()[1], trainer.returncode) for trainer in trainers] == [("", 0)] * 2
    load(tmp_path, "z")
    assert len(kept(tmp_path)) == 3


def test_the_verdicts_that_were_used_least_recently_go(tmp_path):
    def record(name):
        return verdicts.Record(tmp_path, "LM", tmp_path / name, None)

    (tmp_path / ".left-by-a-killed-process.tmp").touch()
    for name in "abcade":
        age(tmp_path)
        if not record(name).read(["head"]):
            record(name).write(Verdict({"head": Bits.W8_X8}, 0.1, 1))
    assert [name for name in "abcde" if record(name).read(["head"])] == ["a", "d", "e"]
    assert len(list(tmp_path.iterdir())) == 3
