"""Enrolling on a GPU, with a stand-in for ONNX Runtime's CUDA session that computes on the CPU."""

import logging
import threading
import weakref
from dataclasses import replace
from types import SimpleNamespace

import onnxruntime
import pytest
import torch

from benchmarks.gpu_check.rehearsal import RecordedGraph
from cosyserve import Engine
from cosyserve.runner.graphs import Stepper
from cosyserve.voices import enrol
from cosyserve.voices.enrol import Enroller
from cosyserve.voices.sessions import CPU, CUDA
from tests.clips import RATE, file_of, speech
from tests.support import CPU as CPU_PLATFORM
from tests.support import wait_until

DEVICE = torch.device("cuda", 3)


@pytest.fixture
def gpu(monkeypatch):
    """`fault` says what goes wrong there. `held` has the sessions that hold its memory."""
    gpu = SimpleNamespace(fault=None, loads=[], runs=0, held=weakref.WeakSet(), touched=lambda: None)
    real = onnxruntime.InferenceSession

    class StandIn:
        def __init__(self, path, options, providers, enable_fallback=True):
            assert not enable_fallback, "it would print, and go on without the GPU"
            gpu.loads.append((path, providers))
            gpu.touched()
            if gpu.fault == "load":
                raise RuntimeError("CUDA failure 2: out of memory")
            self._real = real(path, options, [CPU])
            self.get_inputs = self._real.get_inputs
            gpu.held.add(self)
            weakref.finalize(self, gpu.touched)

        def get_providers(self):
            return [CPU] if gpu.fault == "libraries" else [CUDA, CPU]

        def run(self, *arguments):
            gpu.runs += 1
            gpu.touched()
            if gpu.fault == "run":
                raise RuntimeError("Failed to allocate memory for requested buffer")
            return self._real.run(*arguments)

    def session(path, options, providers, **more):
        return (real if providers == [CPU] else StandIn)(path, options, providers, **more)

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU] if gpu.fault == "build" else [CUDA, CPU])
    return gpu


@pytest.fixture
def enroller(starter):
    yield (enroller := Enroller(starter))
    enroller.release()


def tokens(enroller):
    return enroller.tokens(speech(), RATE)


def test_the_tokenizer_alone_runs_on_the_engines_gpu(gpu, enroller, caplog):
    clip = (enrol.ASSETS / "voices" / "john.wav").read_bytes()
    enroller.move(torch.device("cpu"))
    expected = enroller.prompt(clip).tokens
    assert not gpu.loads
    enroller.move(DEVICE)
    assert enroller.prompt(clip).tokens == enroller.prompt(clip).tokens == expected
    ((path, [(provider, options), rest]),) = gpu.loads
    assert (path, provider, rest, gpu.runs) == (str(enroller.files[0]), CUDA, CPU, 2)
    assert (options["device_id"], options["use_tf32"], options["cudnn_conv_algo_search"]) == ("3", "0", "HEURISTIC")
    assert not caplog.records


@pytest.mark.parametrize(
    ("fault", "level", "words"),
    [
        ("build", "INFO", "onnxruntime-gpu"),
        ("libraries", "WARNING", "CUDA libraries"),
        ("load", "WARNING", "out of memory"),
        ("run", "WARNING", "Failed to allocate"),
    ],
)
def test_where_the_gpu_fails_the_cpu_does_it_and_one_line_says_why(gpu, enroller, caplog, fault, level, words):
    caplog.set_level(logging.INFO, "cosyserve")
    expected, gpu.fault = tokens(enroller), fault
    enroller.move(DEVICE)
    assert tokens(enroller) == tokens(enroller) == expected
    (record,) = caplog.records
    assert record.levelname == level and words in record.message
    assert len(gpu.loads) == (fault != "build") and not gpu.held


def test_the_gpu_is_touched_only_under_the_lock_and_is_left_when_idle(gpu, enroller, monkeypatch):
    lock, locked = threading.Lock(), []
    gpu.touched = lambda: locked.append(lock.locked())
    enroller.move(DEVICE, lock)
    with monkeypatch.context() as patch:
        patch.setattr(enrol, "IDLE_SECONDS", 0)
        tokens(enroller)
    wait_until(lambda: len(locked) == 3)
    assert not gpu.held
    tokens(enroller)
    enroller.release()
    assert locked == [True] * 6, "loaded, run and freed, twice"


def test_an_engine_enrols_on_its_device_only_while_it_is_not_released(gpu, home, monkeypatch):
    def enrols_there():
        before = gpu.runs
        engine.add_voice("mine", file_of(speech()))
        return gpu.runs > before

    move = Enroller.move  # the engine's CPU stands in for the GPU
    monkeypatch.setattr(Enroller, "move", lambda this, device, *rest: move(this, device and DEVICE, *rest))
    with Engine(device="cpu", dtype="float32") as engine:
        assert engine.frontend.voices._enroller._gpu._lock is engine.lifecycle.platform.capture_lock
        assert enrols_there() and len(gpu.held) == 1
        engine.release_memory_occupation()
        assert not gpu.held and not enrols_there()
        engine.resume_memory_occupation(["weights"])
        engine.update_weights_from_disk("starter")
        assert not enrols_there()
        engine.resume_memory_occupation()
        assert enrols_there()
        engine.update_weights_from_disk("starter")
        assert not gpu.held and enrols_there()
    assert not gpu.held


def test_a_capture_holds_that_lock():
    lock, locked = threading.Lock(), []

    def step(values):
        locked.append(lock.locked())
        return (values + 1,)

    Stepper("any", step, replace(CPU_PLATFORM, static=True, graph_type=RecordedGraph, capture_lock=lock))(torch.ones(1))
    assert locked == [False, True], "run once, then captured"
