"""The exported graphs, under ONNX Runtime, compute what upstream and torch compute. On the small seeded model."""

import gc
import logging
import sys
import weakref
from dataclasses import replace

import onnx
import pytest
import torch

from cosyserve import ConfigurationError, InvalidAudioError
from cosyserve.engine.assembly import plan_folder
from cosyserve.options import EngineOptions
from cosyserve.runner.backends import onnx_runtime
from cosyserve.runner.backends.binding import Binding
from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.export import element_types, export
from cosyserve.runner.backends.flow import flow_graph
from tests.crowd import assert_same, crowd, run_with_mels
from tests.parity import beyond_tolerance, measure, measure_full, vocode
from tests.support import (
    CPU,
    ROOMY,
    build_loop,
    error,
    generating,
    random_ids,
    record_calls,
    reference_folder,
    run,
    supplying,
)

ONNX = EngineOptions(vocoder_backend="onnxruntime", flow_backend="onnxruntime")
NETWORKS = ("vocoder", "flow")


@pytest.fixture(scope="module")
def exported(small):
    return build_loop(small, CPU, ONNX, ROOMY)


@pytest.fixture(scope="module")
def bindings(graphs):
    return {name: Binding(g.signature, onnx_runtime.open_session(g, plan_folder())) for name, g in graphs.items()}


def test_the_graphs_match_upstream(monkeypatch):
    runs = record_calls(
        monkeypatch, onnx_runtime.OnnxRuntimeSession, "execute", lambda _, inputs, __: next(iter(inputs))
    )
    assert beyond_tolerance(measure(reference_folder(), CPU, ONNX)) == {}
    assert runs.count("x") > 20 and runs.count("mel") > 2, "chunk by chunk, through the graphs"


@pytest.mark.heavy
def test_the_graphs_match_upstream_at_full_size():
    assert beyond_tolerance(measure_full(CPU, ONNX)) == {}


def test_streams_at_different_positions_equal_torch(small, loop, exported, monkeypatch):
    with torch.inference_mode():
        for cache in exported.wave.flow.pages.tensors:
            cache.fill_(torch.nan)  # as an earlier owner may leave a page
    batches = record_calls(monkeypatch, exported.wave.flow, "run", lambda rows: {row.chunk for row in rows})
    ours, theirs = (run_with_mels(which, monkeypatch, *crowd(small)[3:]) for which in (exported, loop))
    for pair in zip(ours, theirs, strict=True):
        assert_same(*pair)
    assert max(map(len, batches)) >= 3


@pytest.mark.parametrize("sizes", [[2, 2, 2, 50, 4], [1] * 9 + [50, 1]])
def test_the_vocoder_equals_torch_however_the_mel_is_cut(loop, exported, sizes):
    mel = torch.randn(60, 80, generator=torch.Generator().manual_seed(0)) - 4
    with torch.inference_mode():
        assert error(vocode(exported.wave.vocoder, mel, sizes)[2], vocode(loop.wave.vocoder, mel, sizes)[2]) < 1e-4


def test_a_nan_inside_the_graph_is_not_clamped_into_sound(exported, prompt, monkeypatch):
    def excite(*arguments, original=exported.wave.vocoder.vocoder.excite):
        return original(*arguments).index_fill(1, torch.tensor([700]), torch.nan)

    monkeypatch.setattr(exported.wave.vocoder.vocoder, "excite", excite)
    with pytest.raises(InvalidAudioError):
        run(exported, generating(prompt, 20))


@pytest.mark.parametrize("network", NETWORKS)
def test_the_graphs_are_plain_and_hold_no_float64(exported, network):
    models = [onnx.load(path) for path in plan_folder().glob(f"{network}-*.onnx")]
    assert models
    for model in models:
        onnx.checker.check_model(model)
        assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
        assert not {node.op_type for node in model.graph.node} & {"DFT", "STFT", "ScatterND", "If", "Loop", "CumSum"}
        inferred = onnx.shape_inference.infer_shapes(model).graph
        types = {*element_types(inferred), *(value.type.tensor_type.elem_type for value in inferred.value_info)}
        assert types == {onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL}


def test_a_graph_with_float64_is_refused(graphs, monkeypatch):
    layer = graphs["flow"].step.dit.project_out
    monkeypatch.setattr(layer, "forward", lambda x: x[..., :80].double().cumsum(1).float())
    with pytest.raises(BackendError, match="float64"):
        export(graphs["flow"])


def test_the_bfloat16_graph_is_the_same_arithmetic(small):
    """Nothing on a CPU runs it as it is, so it is widened to float32."""
    graph, narrow, wide = flow_graph(small, torch.bfloat16), onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT
    model = onnx.load_from_string(export(graph))
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in (*model.graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == narrow:
            values = torch.frombuffer(bytearray(tensor.raw_data), dtype=torch.bfloat16)
            tensor.raw_data, tensor.data_type = values.float().numpy().tobytes(), wide
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == narrow:
            attribute.i = wide
    for port in (*model.graph.input, *model.graph.output):
        if port.type.tensor_type.elem_type == narrow:
            port.type.tensor_type.elem_type = wide
    session = onnx_runtime.OnnxRuntimeSession(model.SerializeToString())
    binding = Binding(flow_graph(small, torch.float32).signature, session)
    inputs = graph.example({"rows": 3, "frames": 50, "past": 100})
    for ours, theirs in zip(binding(*inputs), graph.step(*inputs), strict=True):
        assert error(ours, theirs) < 2e-2


@pytest.mark.parametrize("network", NETWORKS)
def test_too_many_rows_are_split(graphs, bindings, network, monkeypatch):
    graph, most = graphs[network], graphs[network].signature.profile.most["rows"]
    parts = record_calls(
        monkeypatch, bindings[network]._session, "execute", lambda given, _: len(next(iter(given.values())))
    )
    inputs = graph.example({"rows": most + 3, "frames": 2, "past": 50})
    for ours, theirs in zip(bindings[network](*inputs), graph.step(*inputs), strict=True):
        assert error(ours, theirs) < 1e-4
    assert parts == [most, 3]


def test_a_batch_wider_than_the_flows_profile_equals_torch(small, prompt, monkeypatch):
    settings, limits = replace(ONNX, flow_steps=2, guided_steps=1), replace(ROOMY, lm_slots=10, wave_batch=10)
    loops = [
        build_loop(small, CPU, replace(settings, vocoder_backend="torch", flow_backend=name), limits)
        for name in ("onnxruntime", "torch")
    ]
    rows = record_calls(monkeypatch, loops[0].wave.flow, "run", len)
    results = (
        run_with_mels(loop, monkeypatch, *(supplying(prompt, random_ids(15, seed)) for seed in range(10)))
        for loop in loops
    )
    for pair in zip(*results, strict=True):
        assert_same(*pair)
    assert max(rows) > 8


@pytest.mark.parametrize(
    ("network", "size", "value"),
    [("vocoder", "frames", 55), ("flow", "frames", 51), ("flow", "past", 6001), ("flow", "past", 49)],
)
def test_any_other_shape_outside_the_profile_is_refused(graphs, bindings, network, size, value):
    with pytest.raises(BackendError, match=f"takes {size} from .* not {value}"):
        bindings[network](*graphs[network].example({"rows": 1, "frames": 2, "past": 50, size: value}))


def test_shapes_that_disagree_are_refused(graphs, bindings):
    mel, excitation, *rest = graphs["vocoder"].example({"rows": 2, "frames": 5})
    for wrong in (excitation[:, :-1], excitation[:1], excitation[0]):
        with pytest.raises(BackendError, match="excitation can't be"):
            bindings["vocoder"](mel, wrong, *rest)


def test_a_second_start_exports_nothing_and_dropping_it_frees_the_sessions(small, exported, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "cosyserve")
    monkeypatch.setitem(sys.modules, "onnx", None)
    sessions = record_calls(monkeypatch, Binding, "__init__", lambda _, __, session: weakref.ref(session))
    again = build_loop(small, CPU, ONNX, ROOMY)
    assert [choice.backend for choice in again.wave.backends.values()] == ["onnxruntime"] * 2
    assert "The flow runs on onnxruntime: asked for by name; errors against torch: velocity" in caplog.text
    del again
    gc.collect()
    assert [session() for session in sessions] == [None, None]


def test_without_the_onnx_package_a_named_back_end_says_what_to_install(small, monkeypatch, tmp_path):
    monkeypatch.setenv("COSYSERVE_PLAN_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ConfigurationError, match=r"pip install '.\[onnx\]'"):
        build_loop(small, CPU, ONNX, ROOMY)
