"""The hand-over to TensorRT, the self-check and the choice of back end, with a stand-in engine and noted streams."""

import gc
import importlib
import logging
import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from cosyserve import ConfigurationError, GenerationError
from cosyserve.engine.assembly import choose_backends
from cosyserve.options import EngineOptions
from cosyserve.runner.backends.binding import Binding
from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.store import Entry
from cosyserve.runner.trt import library
from cosyserve.runner.trt.session import TensorRtSession
from tests.crowd import assert_same, crowd, run_with_mels
from tests.meta import meta_steps
from tests.runner.backends.stand_in import Call, ICudaEngine, plan_of
from tests.support import CPU, ROOMY, build_loop, error, generating, run

CUDA = replace(CPU, name="cuda", static=True)  # chooses as a GPU does, and computes on the CPU
CALLER, ENGINE = 1, 2  # the streams' handles


@pytest.fixture
def graph(graphs):
    return graphs["vocoder"]


@pytest.fixture
def inputs(graph):
    return graph.example({"rows": 3, "frames": 4})


def bind(graph, flavour="tensorrt", *options):
    return Binding(graph.signature, TensorRtSession(library.Library(flavour), plan_of(graph), CPU.device, *options))


def test_the_order_of_binds_waits_and_records(stand_in, graph, inputs):
    binding = bind(graph)
    stand_in.calls.clear()
    for ours, theirs in zip(binding(*inputs), graph.step(*inputs), strict=True):
        assert error(ours, theirs) < 1e-5
    binds = ["set_input_shape"] * 6 + ["get_tensor_shape"] * 2 + ["set_tensor_address"] * 8
    assert stand_in.methods() == [*binds, "wait_stream", "execute_async_v3", "wait_stream", *["record_stream"] * 16]
    arguments = [call.arguments for call in stand_in.calls]
    assert arguments[16:19] == [(ENGINE, CALLER), (ENGINE,), (CALLER, ENGINE)]
    assert set(arguments[19:]) == {(address, stream) for _, address in arguments[8:16] for stream in (CALLER, ENGINE)}


def test_strided_unaligned_and_other_dtypes_are_copied_to_fit(stand_in, graph, inputs):
    mel, excitation, *rest = inputs
    odd = mel.transpose(1, 2).contiguous().transpose(1, 2), torch.cat([excitation[:1], excitation]).double()[1:], *rest
    assert error(bind(graph)(*odd)[0], graph.step(*inputs)[0]) < 1e-5


@pytest.mark.parametrize(
    ("method", "result", "raised"),
    [
        ("set_input_shape", False, "couldn't take mel"),
        ("get_tensor_shape", (3, -1), "couldn't make samples"),
        ("set_tensor_address", False, "couldn't bind mel"),
        ("execute_async_v3", False, "couldn't run the plan"),
        ("execute_async_v3", KeyboardInterrupt("stop"), "stop"),
    ],
)
def test_a_failure_is_typed_and_the_context_goes_back(stand_in, graph, inputs, method, result, raised):
    binding = bind(graph)
    stand_in.failing[method] = result
    with pytest.raises(KeyboardInterrupt if raised == "stop" else BackendError, match=raised):
        binding(*inputs)
    waits = [call.arguments for call in stand_in.calls if call.method == "wait_stream"]
    assert waits == ([(ENGINE, CALLER), (CALLER, ENGINE)] if method == "execute_async_v3" else [])
    stand_in.failing.clear()
    assert error(binding(*inputs)[0], graph.step(*inputs)[0]) < 1e-5
    assert stand_in.methods().count("create_execution_context") == 1


@pytest.mark.parametrize("method", ["deserialize_cuda_engine", "create_execution_context"])
def test_none_at_loading_is_typed(stand_in, graph, method):
    stand_in.failing[method] = None
    with pytest.raises(BackendError, match=r"couldn't (load the plan|create a context)"):
        bind(graph)


def test_overlapping_runs_get_a_context_and_a_stream_each(stand_in, graph, inputs):
    binding, once = bind(graph), [True]
    stand_in.before_run = lambda: once and once.pop() and binding(*inputs)
    binding(*inputs)
    assert len({call.arguments for call in stand_in.calls if call.method == "execute_async_v3"}) == 2
    binding(*inputs)
    assert stand_in.methods().count("create_execution_context") == 2


def test_dropping_waits_for_the_stream_and_frees_in_order(stand_in, graph, inputs):
    binding = bind(graph)
    binding(*inputs)
    stand_in.calls.clear()
    del binding
    gc.collect()
    assert [call.owner for call in stand_in.calls] == ["Stream", "IExecutionContext", "ICudaEngine", "Runtime"]


def test_version_10_0_gets_its_scratch_memory_in_the_older_way(stand_in, graph, inputs, monkeypatch):
    monkeypatch.delattr(ICudaEngine, "device_memory_size_v2")
    monkeypatch.setattr(ICudaEngine, "device_memory_size", 512, raising=False)
    assert error(bind(graph)(*inputs)[0], graph.step(*inputs)[0]) < 1e-5
    assert "set_device_memory" not in stand_in.methods()


def overloads(function):
    """From pybind11's docstring: each signature's parameters after self, as (type, has a default), and its result."""
    if isinstance(function, property):  # whose setter's result Python drops
        yield [(re.search(r"arg1: ([\w.]+)", function.fset.__doc__)[1], False)], "None"
        return
    for parameters, result in re.findall(rf"{function.__name__}\(self: [\w.]+(.*)\) -> (\S+)", function.__doc__):
        yield [(kind, bool(default)) for kind, default in re.findall(r", \w+: ([^,=]+)(=[^,]+)?", parameters)], result


def fits(value, kind, api):
    plain = {
        "str": str,
        "tuple": tuple,
        "list": list,
        "bool": bool,
        "None": type(None),
        "Buffer": bytes,
        "buffer": bytes,
    }
    name = re.split("[.:]", kind.split("|")[0].strip())[-1]
    value = type(value) if name == "IHostMemory" else value
    if isinstance(value, type):  # a part of the stand-in, named after the real one
        return value.__name__ == name
    return (
        type(value) is int
        if name in ("int", "SupportsInt")
        else isinstance(value, plain.get(name) or getattr(api, name))
    )


def is_real(call, api):
    return any(
        len(call.arguments) <= len(parameters)
        and all(fits(value, kind, api) for value, (kind, _) in zip(call.arguments, parameters, strict=False))
        and all(default for _, default in parameters[len(call.arguments) :])
        and fits(call.result, result, api)
        for parameters, result in overloads(getattr(getattr(api, call.owner), call.method))
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the wheels are for Linux")
@pytest.mark.parametrize(("flavour", "methods"), [("tensorrt_rtx", 17), ("tensorrt_lean", 8)])
def test_every_call_fits_the_real_signatures(stand_in, graph, inputs, monkeypatch, tmp_path, flavour, methods):
    """The stand-in has no method that it doesn't note. tensorrt-lean is the standard flavour's runtime."""
    api = importlib.import_module(flavour)
    stand_in.dims = api.Dims
    kernels = Entry(tmp_path, "vocoder", ".kernels", ())
    kernels.write(b"an earlier start's")
    with monkeypatch.context() as patch:
        stand_in.replace_runtime(patch, flavour)
        binding = bind(graph, flavour, True, kernels)
    binding(*inputs)
    calls = [call for call in stand_in.calls if call.owner not in ("Stream", "Tensor")]
    assert len({call.method for call in calls}) == methods
    assert hasattr(api.ICudaEngine, "device_memory_size_v2")
    assert [call for call in calls if not is_real(call, api)] == []
    for wrong in ((), ("1",), (1, 2)):
        assert not is_real(Call("IExecutionContext", "execute_async_v3", wrong, True), api)


def test_both_networks_through_the_hand_over_equal_torch(stand_in, times, small, loop, monkeypatch):
    handed = build_loop(small, CUDA, EngineOptions(flow_backend="tensorrt"), ROOMY)
    assert [choice.backend for choice in handed.wave.backends.values()] == ["tensorrt", "tensorrt"]
    for pair in zip(*(run_with_mels(which, monkeypatch, *crowd(small)[-2:]) for which in (handed, loop)), strict=True):
        assert_same(*pair)
    assert "synchronize" not in stand_in.methods()
    assert not handed.wave.flow.stepper.buckets and not handed.wave.vocoder.stepper.buckets, "never captured"


@pytest.mark.parametrize("stage", ["vocoder", "flow"])
def test_the_torch_around_an_engine_runs_on_the_meta_device(small, graphs, stage):
    """Which raises at any host wait or stray CPU tensor."""
    devices = set()
    session = SimpleNamespace(
        alignment=256,
        capturable=False,
        execute=lambda *both: devices.update(x.device for b in both for x in b.values()),
    )
    steps = meta_steps(
        config=small.config, bindings=[Binding(g.signature, session) for g in graphs.values()], static=True
    )
    devices.clear()
    assert {steps[stage](3).device} == devices == {torch.device("meta")}


def test_auto_gives_it_the_vocoder_and_a_failed_run_costs_one_step(stand_in, times, small, prompt):
    loop = build_loop(small, CUDA, limits=ROOMY)
    assert {name: choice.backend for name, choice in loop.wave.backends.items()} == {
        "vocoder": "tensorrt",
        "flow": "torch",
    }
    stand_in.failing["execute_async_v3"] = False
    with pytest.raises(GenerationError, match="couldn't run the plan"):
        run(loop, generating(prompt, 5))
    stand_in.failing.clear()
    assert len(run(loop, generating(prompt, 5))[0].samples) == 4800


@pytest.mark.parametrize(
    ("spoil", "figure"),
    [
        (lambda outputs: outputs[0][2, 9].fill_(torch.nan), "samples nan"),
        (lambda outputs: outputs[1][0].mul_(1.5), "next_memory 5.0e-01"),
    ],
    ids=["NaN", "mismatch"],
)
def test_the_self_check_disqualifies_an_engine(stand_in, small, prompt, caplog, spoil, figure):
    stand_in.after_run = spoil
    loop = build_loop(small, CUDA, limits=ROOMY)
    (line,) = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert line.startswith("The vocoder runs on torch") and figure in line
    assert loop.wave.backends["vocoder"].backend == "torch" and figure in loop.wave.backends["vocoder"].reason
    assert stand_in.methods()[-3:] == ["drop"] * 3, "the engine was freed"
    assert len(run(loop, generating(prompt, 5))[0].samples) == 4800
    with pytest.raises(ConfigurationError, match=figure):
        build_loop(small, CUDA, EngineOptions(vocoder_backend="tensorrt"), ROOMY)


def test_with_no_tensorrt_auto_says_so_once_and_a_name_fails(small, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "cosyserve")
    monkeypatch.setattr(library, "installed", list)
    assert build_loop(small, CUDA, limits=ROOMY).wave.backends["vocoder"].backend == "torch"
    assert caplog.text.count("TensorRT isn't installed") == 1
    with pytest.raises(ConfigurationError, match=r"flow can't run on tensorrt.*pip install"):
        build_loop(small, CUDA, EngineOptions(flow_backend="tensorrt"), ROOMY)


def test_an_old_tensorrt_is_passed_over(stand_in, small, monkeypatch):
    monkeypatch.setattr(sys.modules["tensorrt"], "__version__", "8.6.1")
    assert "8.6.1 is too old" in build_loop(small, CUDA, limits=ROOMY).wave.backends["vocoder"].reason


@pytest.mark.parametrize(("backend", "device"), [("tensorrt", "cpu"), ("tensorrt", "rocm"), ("onnxruntime", "cuda")])
def test_a_back_end_on_the_wrong_device_is_refused(backend, device):
    with pytest.raises(ConfigurationError, match=f"the device is {device}"):
        choose_backends(EngineOptions(vocoder_backend=backend), replace(CPU, name=device))
