"""TensorRT for RTX's runtime settings and its cache of kernels, with the stand-in inside the real wheel."""

import gc
import logging
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from cosyserve import ConfigurationError
from cosyserve.runner.backends.choose import choose, start
from cosyserve.runner.backends.store import Entry
from cosyserve.runner.trt import runtime_cache
from tests.runner.backends.stand_in import GRAPHS
from tests.support import CPU

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tensorrt-rtx's wheels are for Linux")


@pytest.fixture
def started(stand_in, small, monkeypatch, tmp_path, caplog):
    caplog.set_level(logging.WARNING, "cosyserve")
    stand_in.replace_runtime(monkeypatch, "tensorrt_rtx")

    def started(network="vocoder", asked="tensorrt", platform=GRAPHS):
        stand_in.compiled = 0
        return start(choose(network, asked, platform), small, platform, tmp_path)[1]

    return started


@pytest.mark.parametrize(
    ("network", "platform", "way"),
    [("vocoder", GRAPHS, "EAGER"), ("flow", GRAPHS, "LAZY"), ("vocoder", replace(CPU, name="cuda"), "LAZY")],
)
def test_what_is_captured_has_its_kernels_compiled_first(started, stand_in, network, platform, way):
    started(network, platform=platform)
    strategies = [call.arguments[0].name for call in stand_in.calls if call.method.endswith("_strategy")]
    assert strategies == ["USER_MANAGED", way, "DISABLED"]
    dropped = [call.owner for call in stand_in.calls if call.method == "drop"]
    assert dropped == ["IExecutionContext", "IRuntimeConfig", "IRuntimeCache", "ICudaEngine", "Runtime"]


def test_an_engine_that_says_it_cannot_be_captured_never_is(started, stand_in, times, caplog):
    stand_in.failing["is_stream_capturable"] = False
    assert started(asked="auto") is None and "couldn't be captured" in caplog.text
    with pytest.raises(ConfigurationError, match=r"--eager.*--vocoder-backend torch"):
        started()


def test_a_second_start_compiles_and_writes_nothing(started, stand_in, tmp_path, caplog):
    first = started()  # and still alive, as in a process that is killed later
    (file,) = tmp_path.glob("vocoder-*.kernels")
    inode = file.stat().st_ino
    assert first and stand_in.compiled == 1
    started()
    assert stand_in.compiled == 0 and file.stat().st_ino == inode and not caplog.records


def test_kernels_compiled_while_serving_are_kept_at_the_end(started, stand_in, graphs):
    for compiled in (2, 0):
        started("flow")(*graphs["flow"].example({"rows": 1, "frames": 50, "past": 50}))
        gc.collect()
        assert stand_in.compiled == compiled


@pytest.mark.parametrize("fault", ["damaged", "rejected"])
def test_a_bad_cache_is_one_warning_and_is_replaced(started, stand_in, tmp_path, caplog, fault):
    started()
    if fault == "damaged":
        next(tmp_path.glob("*.kernels")).write_bytes(b"something else")
    else:
        stand_in.failing["deserialize"] = False
    assert started() and stand_in.compiled == 1
    stand_in.failing.clear()
    assert started() and stand_in.compiled == 0
    (message,) = caplog.messages
    assert ".kernels can't be used" in message


@pytest.mark.parametrize("fault", ["unwritable", "not serialized"])
def test_a_cache_that_cannot_be_kept_is_one_warning(started, stand_in, tmp_path, caplog, fault):
    started()
    (file,) = tmp_path.glob("*.kernels")
    file.unlink()
    if fault == "unwritable":
        (tmp_path / f"{file.stem.rpartition('-')[0]}.tmp").mkdir()
    else:
        stand_in.failing["serialize"] = None
    assert started()
    (message,) = caplog.messages
    assert "compiled at each start" in message and not file.exists()


def test_a_write_gives_way_to_one_under_way(tmp_path):
    entry = Entry(tmp_path, "vocoder", ".kernels", ())
    with entry._locked():
        assert not entry.write(b"second")
    assert entry.read(bytes) is None
    assert entry.write(b"third") and entry.read(bytes) == b"third"


def test_the_key_covers_all_that_the_kernels_depend_on(monkeypatch, tmp_path):
    def stem(plan=b"plan", version="1.7", gpu="RTX 4090", driver=(13, 0), system="linux"):
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: gpu)
        monkeypatch.setattr(runtime_cache, "driver_version", lambda: driver)
        monkeypatch.setattr(runtime_cache, "sys", SimpleNamespace(platform=system))
        return runtime_cache.cache_entry(tmp_path, "vocoder", plan, SimpleNamespace(version=version), CPU.device).stem

    changes = {"plan": b"other", "version": "1.8", "gpu": "RTX 4080", "driver": (13, 1), "system": "win32"}
    assert len({stem(), stem(), *(stem(**{name: value}) for name, value in changes.items())}) == 6
