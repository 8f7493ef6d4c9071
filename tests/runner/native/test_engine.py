"""The whole engine on the native kernels."""

import logging
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from cosyserve import CheckpointError, Engine, WeightsMismatchError
from cosyserve.assets import ASSETS
from cosyserve.cli.main import main
from cosyserve.models.config import FlowConfig, LmConfig
from cosyserve.models.flow import Flow
from cosyserve.models.lm import Lm
from cosyserve.options import EngineOptions
from cosyserve.runner.flow import FlowSolver
from cosyserve.runner.kernels.native import library
from cosyserve.runner.kernels.native.layers import Bits, NativeLinear
from cosyserve.runner.lm import LmRow, LmRunner
from cosyserve.runner.platforms import choose_platform
from cosyserve.runner.replay import ReplayedDit, ReplayedStep
from tests.attention import watched_error
from tests.crowd import crowd, run_with_mels
from tests.folders import changed_starter
from tests.parity import measure, measure_full
from tests.support import CPU, ROOMY, SMALL, build_loop, error, random_ids, record_calls, sampling, spoil

TEXT = "The next train leaves from the far platform."
BFLOAT16 = replace(CPU, dtype=torch.bfloat16)


def assert_close_to_upstream(errors, bfloat16_logits):
    assert 1e-4 < errors["lm_logits"] < 2 * bfloat16_logits
    for mel in ("flow_mel_chunked", "flow_mel_full"):
        assert 1e-4 < errors[mel] < 1.5e-2, "a cosine of 0.9999"
    assert errors["vocoder_f0"] < 1e-4 and errors["vocoder_source"] < 1e-3 and errors["vocoder_wav"] < 1e-3


@pytest.mark.parametrize("flow_cache", ["auto", "int8"])
def test_it_is_close_to_upstream(native, flow_cache):
    errors = measure(SMALL, native, EngineOptions(flow_cache=flow_cache))
    assert_close_to_upstream(errors, measure(SMALL, BFLOAT16)["lm_logits"])


@pytest.mark.heavy
def test_it_is_close_to_upstream_at_full_size(native):
    assert_close_to_upstream(measure_full(native), measure_full(BFLOAT16)["lm_logits"])


def test_tokens_and_mel_are_the_same_alone_in_a_crowd_and_when_preempted(native, small, monkeypatch):
    settings = EngineOptions(flow_steps=2)
    roomy, tight = (build_loop(small, native, settings, replace(ROOMY, lm_blocks=blocks)) for blocks in (128, 12))
    alone = [run_with_mels(roomy, monkeypatch, request)[0] for request in crowd(small)]
    for loop in (roomy, tight):
        for (speech, mel), (solo, solo_mel) in zip(run_with_mels(loop, monkeypatch, *crowd(small)), alone, strict=True):
            assert speech.tokens == solo.tokens
            assert torch.equal(mel, solo_mel)
            assert error(speech.samples, solo.samples) < 1e-4
    assert tight.scheduler.counters.lm_preemptions > roomy.scheduler.counters.lm_preemptions


def test_logits_are_the_same_bits_however_an_input_is_cut_and_on_any_number_of_threads(native, small):
    ids, other = random_ids(70, 0), LmRow(random_ids(9, 1), 0, [3], None)

    def last_logits(threads, cuts, *others):
        platform = replace(native, native=library.load_library(library.runnable()[0], threads))
        runner = LmRunner(build_loop(small, platform, limits=ROOMY).lm.lm, platform, 4, 8, 256)
        with torch.inference_mode():
            for start, end in zip([0, *cuts], [*cuts, 70], strict=True):
                logits = runner.run([*others, LmRow(ids[start:end], start, [0, 1, 2], None)])[1][-1]
        return logits

    assert torch.equal(last_logits(1, []), last_logits(3, [1, 33, 69], other))


@pytest.mark.parametrize("hidden", [48, 40], ids=["replayed", "with a step in torch"])
def test_a_replayed_step_gives_the_bits_of_a_plain_one(native, monkeypatch, hidden):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        lm = Lm(LmConfig(64, 2, 2, 1, hidden, 10, 90)).requires_grad_(False)
        lm.embedding.data = torch.randn_like(lm.embedding).bfloat16()
    for name, linear in list(lm.named_modules()):
        if isinstance(linear, torch.nn.Linear):
            lm.set_submodule(name, NativeLinear(linear.weight, linear.bias, Bits.W8_X16, native.native))

    def steps():
        runner, starts, results = LmRunner(lm, native, 3, 6, 64), [0, 0, 0], []
        for step in range(60):  # the batch changes, rows change places, and each outgrows its first block
            slots = [(step + row) % 3 for row in range(3)][: 1 + step % 4]
            draws = [sampling(slot).draw(slot, 0, starts[slot], 90) for slot in slots]
            rows = [LmRow([step + s], starts[s], [5 - s, s], draw) for s, draw in zip(slots, draws, strict=True)]
            results += [tensor.clone() for tensor in runner.run(rows)]
            starts = [start + (slot in slots) for slot, start in enumerate(starts)]
        return results

    replays = record_calls(monkeypatch, ReplayedStep, "__call__")
    ours = steps()
    assert len(replays) == (60 if hidden == 48 else 0)
    monkeypatch.setattr("cosyserve.runner.lm.MOST_REPLAYED_ROWS", 0)
    assert all(map(torch.equal, ours, steps()))


def test_watched_heads_give_a_plain_pass_s_attention_and_change_no_token(native, small, prompt, monkeypatch):
    replays = record_calls(monkeypatch, ReplayedStep, "__call__")
    assert watched_error(build_loop(small, native, limits=ROOMY), small, prompt) < 0.02
    assert replays


@pytest.mark.parametrize("options", [{}, {"guidance_every": 2, "flow_cache": "int8"}, {"guided_steps": 2}])
def test_a_replayed_flow_gives_the_bits_of_a_plain_one(native, small, monkeypatch, options):
    def mels():
        loop = build_loop(small, native, EngineOptions(flow_steps=4, **options), ROOMY)
        return [mel for _, mel in run_with_mels(loop, monkeypatch, *crowd(small)[:3])]

    replays = record_calls(monkeypatch, ReplayedDit, "__call__", lambda *_: None)
    ours, count = mels(), len(replays)
    monkeypatch.setattr("cosyserve.runner.flow.FEWEST_REPLAYED_STEPS", 5)
    assert all(map(torch.equal, ours, mels()))
    assert len(replays) == count > 0


def test_a_recording_reuses_memory_only_once_no_view_of_it_is_left(native):
    def work():
        kept = native.native.output(4, 8)[1:]
        return kept, [native.native.output(4, 8).data_ptr() for _ in range(3)]

    kept, addresses = native.native.record(work)[1]
    assert len(set(addresses)) == 1
    assert kept.untyped_storage().data_ptr() not in addresses


def test_a_recording_takes_no_other_thread_s_calls(native):
    layer, x = NativeLinear(torch.ones(16, 64), None, Bits.W8_X8, native.native), torch.ones(1, 64)
    with ThreadPoolExecutor(1) as pool:
        replay, (theirs, ours) = native.native.record(
            lambda: (pool.submit(lambda: layer(x).clone()).result(), layer(x))
        )
    assert torch.equal(theirs, layer(x))
    x *= 2
    replay()
    assert torch.equal(ours, 2 * theirs)


def test_a_seed_sounds_the_same_on_a_first_call_a_later_one_and_another_start(native, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with Engine(device="cpu") as tried, Engine(device="cpu") as cached, ThreadPoolExecutor(4) as pool:
        first = tried.speak(TEXT, seed=1)
        for later in pool.map(lambda engine: engine.speak(TEXT, seed=1), [tried, cached] * 2):
            assert later.tokens == first.tokens
            assert error(later.samples, first.samples) < 1e-4


def test_packed_weights_are_checked_scrambled_and_updated(native, tmp_path):
    with Engine(device="cpu") as engine:
        before, names = engine.speak(TEXT, seed=1), engine.check_weights("snapshot")["tensors"]
        engine.check_weights("reset_tensors")
        with pytest.raises(WeightsMismatchError) as caught:
            engine.check_weights("compare")
        assert caught.value.tensors == sorted(names)
        for file in ("llm.pt", "flow.pt"):
            spoiled = changed_starter(tmp_path / file, file, lambda x: x * torch.nan if x.shape == (192, 192) else x)
            with pytest.raises(CheckpointError, match="NaN or infinity"):
                engine.update_weights_from_disk(spoiled)
        engine.update_weights_from_disk("starter")
        engine.check_weights("compare")
        assert np.array_equal(engine.speak(TEXT, seed=1).samples, before.samples)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_modulations_are_the_same_bits_on_any_number_of_torch_s_threads(native, two_threads):
    flow = Flow(FlowConfig(blocks=1)).requires_grad_(False)
    on_two = FlowSolver(flow, native).modulations
    torch.set_num_threads(1)
    assert torch.equal(FlowSolver(flow, native).modulations, on_two)


@pytest.mark.skipif(sys.platform != "linux", reason="control groups")
def test_the_kernels_and_torch_keep_to_a_quota(native, two_threads, monkeypatch):
    monkeypatch.setattr("cosyserve.threads._quotas", lambda _: [0.5])
    assert choose_platform("cpu").native.threads == 1
    seen = record_calls(monkeypatch, LmRunner, "run", lambda *_: torch.get_num_threads())
    with Engine(device="cpu", dtype="float32") as engine:
        engine.speak("Hello.")
    assert set(seen) == {1}


def test_the_next_best_kernels_run_where_the_best_cannot(native, monkeypatch, caplog):
    best = library.runnable()[0]
    monkeypatch.setattr("cosyserve.runner.platforms.runnable", lambda: [best._replace(name="absent", title="X"), best])
    assert choose_platform("cpu").native.title == best.title
    (warning,) = caplog.records
    assert "absent-" in warning.message and f"for {best.title} run" in warning.message


@pytest.mark.parametrize("file", ["llm.pt", "flow.pt"])
def test_a_file_that_went_missing_during_a_release_is_named(native, tmp_path, file):
    folder = shutil.copytree(ASSETS / "starter", tmp_path / "model")
    with Engine(folder, device="cpu") as engine:
        engine.release_memory_occupation()
        (folder / file).unlink()
        with pytest.raises(CheckpointError, match=file):
            engine.resume_memory_occupation()


def test_only_the_loop_s_thread_gives_up_torch_s_threads(native, two_threads, monkeypatch):
    seen = record_calls(monkeypatch, LmRunner, "run", lambda *_: torch.get_num_threads())
    with Engine(device="cpu") as engine, ThreadPoolExecutor(1) as pool:
        engine.speak("Hello.")
        assert set(seen) == {1}
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 2


def test_the_start_up_line_and_doctor_say_so(native, tmp_path, monkeypatch, caplog, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with caplog.at_level(logging.INFO):
        Engine(device="cpu").close()
    assert main(["doctor", "--device", "cpu"]) == 0
    for words in (caplog.text, capsys.readouterr().out):
        assert "native kernels" in words and "The LM is" in words and "The flow is" in words
    assert "native" not in choose_platform("cpu", "float32").describe()


@pytest.mark.parametrize("dtype", ["auto", "int8"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("old CPU", "neither AVX2"),
        ("no file", "wasn't built"),
        ("bad file", "Install cosyserve"),
        ("wrong", "wrong results"),
    ],
)
def test_where_they_cannot_load_torch_speaks_after_one_warning(
    native, engine, tmp_path, monkeypatch, caplog, dtype, fault, cause
):
    if fault == "wrong":
        spoil(monkeypatch, NativeLinear, lambda output, _: output[0, 3, 70].add_(1))
    else:
        monkeypatch.setattr(library, "library_path", lambda _: tmp_path / "kernels.so")
    if fault == "old CPU":
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx": True, "neon": True})
    if fault == "bad file":
        (tmp_path / "kernels.so").write_bytes(b"cut off")
    with Engine(device="cpu", dtype=dtype) as plain:
        assert plain.speak("Hello.", seed=1).tokens == engine.speak("Hello.", seed=1).tokens
    (warning,) = (record.message for record in caplog.records if record.levelno >= logging.WARNING)
    assert cause in warning and "torch runs" in warning


@pytest.mark.heavy
def test_the_full_size_model_s_files_load_within_the_memory_target(native, tmp_path):
    """Real files are mapped, not made by formula, and a mapped page that has been read counts as the process's."""
    code = """
import sys, torch
from dataclasses import replace
from pathlib import Path
from cosyserve.engine.assembly import load_networks
from cosyserve.options import EngineOptions
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.seeded import SeededTensors
from cosyserve.runner.platforms import choose_platform
seeded, folder = open_checkpoint("seeded"), Path(sys.argv[1])
if sys.argv[2] == "save":
    for file in ("llm.pt", "flow.pt", "hift.pt"):
        torch.save(dict(SeededTensors(seeded.source(file), file)), folder / file)
else:
    load_networks(replace(seeded, folder=folder, seeded=False), choose_platform("cpu"), EngineOptions())
    # Not ru_maxrss, which starts from the peak of the process that started this one.
    print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024)
"""
    subprocess.run([sys.executable, "-c", code, tmp_path, "save"], check=True)
    peak = int(subprocess.check_output([sys.executable, "-c", code, tmp_path, "load"]))
    for file in tmp_path.iterdir():
        file.unlink()
    print(f"peak while loading: {peak / 1e9:.2f} GB")
    assert peak < 2.5e9


def test_onnx_runtime_can_take_the_flow_and_the_vocoder_beside_them(native):
    with (
        Engine(device="cpu") as ours,
        Engine(device="cpu", vocoder_backend="onnxruntime", flow_backend="onnxruntime") as mixed,
    ):
        expected, speech = ours.speak(TEXT, seed=1), mixed.speak(TEXT, seed=1)
    assert speech.tokens == expected.tokens
    loudness = [torch.from_numpy(one.samples).view(-1, 960).std(1) for one in (speech, expected)]  # the phase drifts
    assert error(*loudness) < 0.1
