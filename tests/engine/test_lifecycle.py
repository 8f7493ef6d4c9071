"""Release, resume, weight checks and updates, through Engine."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from cosyserve import (
    CheckpointError,
    Engine,
    EngineUnavailableError,
    GenerationError,
    InvalidRequestError,
    OverloadedError,
    WeightsMismatchError,
)
from cosyserve.assets import ASSETS
from cosyserve.engine import lifecycle
from cosyserve.engine.assembly import load_networks
from cosyserve.options import EngineOptions
from cosyserve.runner import linear
from cosyserve.runner.networks import checksums, not_finite, scramble
from tests.folders import changed_starter
from tests.support import CPU, loop_of, record_calls, wait_until

TEXT = "Good evening."


def sound(engine):
    return engine.speak(TEXT, seed=1).samples


@pytest.fixture
def own():
    with Engine(device="cpu", dtype="float32") as engine:
        yield engine


@pytest.fixture
def held(monkeypatch):
    """Makes an engine's LM steps wait for the event that it returns."""
    go = threading.Event()

    def hold(engine):
        lm = loop_of(engine).lm
        monkeypatch.setattr(lm, "submit", lambda rows, submit=lm.submit: go.wait() and submit(rows))
        return go

    yield hold
    go.set()


def test_it_speaks_only_once_every_tag_is_resumed(own):
    before = sound(own)
    own.release_memory_occupation(["kv_cache"])
    own.release_memory_occupation()
    for tags in (["weights"], ["weights"], [], ["kv_cache"]):
        own.resume_memory_occupation(tags)
        with pytest.raises(EngineUnavailableError, match="cuda_graph"):
            sound(own)
    assert own.running
    own.resume_memory_occupation(["cuda_graph"])
    own.resume_memory_occupation()
    assert np.array_equal(sound(own), before)


@pytest.mark.parametrize("tags", [["weights", "wieghts"], "weights", [None], 3])
def test_bad_tags_release_nothing(engine, tags):
    with pytest.raises(InvalidRequestError, match="tag"):
        engine.release_memory_occupation(tags)
    assert engine.stats()[0].up


def test_a_release_drains_first(own, held):
    before, go = sound(own), held(own)
    with ThreadPoolExecutor(2) as pool:
        speaking = pool.submit(sound, own)
        wait_until(lambda: loop_of(own).requests)
        releasing = pool.submit(own.release_memory_occupation)
        wait_until(lambda: not own.stats()[0].up)
        assert not releasing.done()
        go.set()
        assert np.array_equal(speaking.result(), before)
        releasing.result()


def test_a_stream_that_never_ends_fails_at_the_drains_limit():
    done = threading.Event()
    with Engine(device="cpu", drain_timeout=0.05) as engine, ThreadPoolExecutor(1) as pool:
        speaking = pool.submit(list, engine.stream(iter(lambda: done.wait() and "", "")))
        wait_until(lambda: loop_of(engine).requests)
        engine.release_memory_occupation()
        with pytest.raises(EngineUnavailableError, match="didn't finish"):
            speaking.result()
        done.set()


def test_only_an_update_undoes_a_scramble(own):
    before, names = sound(own), own.check_weights("snapshot")["tensors"]
    own.check_weights("reset_tensors")
    own.release_memory_occupation()
    own.resume_memory_occupation()
    with pytest.raises(EngineUnavailableError, match="scrambled"):
        sound(own)
    with pytest.raises(WeightsMismatchError) as caught:
        own.check_weights("compare")
    assert caught.value.tensors == sorted(names)
    own.update_weights_from_disk("starter")
    assert own.check_weights("compare")["tensors"] == names
    assert np.array_equal(sound(own), before)


def test_packed_copies_are_checked_and_scrambled_too(small, monkeypatch):
    monkeypatch.setattr(linear, "MIN_PACKED_WEIGHTS", 0)
    networks = load_networks(small, CPU, EngineOptions())
    assert any(tensor.is_mkldnn for _, tensor in networks.tensors())
    before = checksums(networks)
    assert not_finite(networks) == []
    scramble(networks, before)
    assert not before.items() & checksums(networks).items()


def test_an_update_sounds_as_a_fresh_engine_does(own, tmp_path):
    """The voice's prompt was solved with the old flow."""
    folder, before = changed_starter(tmp_path, "flow.pt", lambda tensor: tensor * 1.05), sound(own)
    own.release_memory_occupation(["weights"])
    own.update_weights_from_disk(folder)
    assert not own.stats()[0].up
    own.resume_memory_occupation()
    with Engine(folder, device="cpu", dtype="float32") as fresh:
        assert np.array_equal(sound(own), sound(fresh))
        assert own.check_weights("checksum") == fresh.check_weights("checksum")
    assert not np.array_equal(sound(own), before)


def test_bad_updates_leave_the_old_weights_speaking(own, tmp_path, monkeypatch):
    before, nan = sound(own), changed_starter(tmp_path / "nan", "llm.pt", lambda tensor: tensor * torch.nan)
    cut = shutil.copytree(ASSETS / "starter", tmp_path / "cut")
    (cut / "llm.pt").write_bytes((cut / "llm.pt").read_bytes()[:9000])
    for path, cause in ((tmp_path / "none", "not a folder"), (cut, "cut off"), (nan, "NaN"), ("seeded", "other sizes")):
        with pytest.raises(CheckpointError, match=cause):
            own.update_weights_from_disk(path)
    failures, assemble = [RuntimeError("no memory")], lifecycle.assemble_loop

    def failing_once(*args):
        if failures:
            raise failures.pop()
        return assemble(*args)

    monkeypatch.setattr(lifecycle, "assemble_loop", failing_once)
    with pytest.raises(RuntimeError, match="no memory"):
        own.update_weights_from_disk(changed_starter(tmp_path / "good", "flow.pt", lambda tensor: tensor * 1.05))
    assert np.array_equal(sound(own), before)


def test_a_resume_whose_files_are_gone_is_mended_by_an_update(tmp_path):
    folder = shutil.copytree(ASSETS / "starter", tmp_path / "model")
    with Engine(folder, device="cpu") as engine:
        engine.release_memory_occupation()
        shutil.rmtree(folder)
        with pytest.raises(CheckpointError, match="model"):
            engine.resume_memory_occupation()
        engine.update_weights_from_disk("starter")
        engine.resume_memory_occupation()
        assert len(sound(engine))


def test_a_full_queue_refuses_at_once(held, monkeypatch):
    with Engine(device="cpu", max_queue=2) as engine, ThreadPoolExecutor(3) as pool:
        go, steps = held(engine), record_calls(monkeypatch, loop_of(engine).lm, "submit")
        try:
            speaking = [pool.submit(sound, engine)]
            wait_until(lambda: steps)  # the voice's prompt comes first, and meanwhile others would be let in
            speaking += [pool.submit(sound, engine) for _ in range(2)]
            wait_until(lambda: (engine.stats()[0].requests, engine.stats()[0].queued) == (3, 2))
            with pytest.raises(OverloadedError, match="2 requests"):
                sound(engine)
        finally:
            go.set()
        assert all(len(future.result()) for future in speaking)
        assert engine.stats()[0].counters.refused == 1


def test_a_stuck_engine_fails_its_requests_and_still_closes(held):
    with Engine(device="cpu", step_timeout=0.2) as engine:
        held(engine)
        with pytest.raises(GenerationError, match="stuck"):
            sound(engine)
        assert not engine.running
