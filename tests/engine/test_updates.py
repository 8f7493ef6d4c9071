"""Updates as a training run makes them: files that vanish, change or are broken, and an LM alone."""

import ctypes
import os
import shutil
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
import torch

from cosyserve import CheckpointError, Engine, EngineUnavailableError, InvalidRequestError, WeightsMismatchError
from cosyserve.assets import ASSETS
from cosyserve.models import tensor_files
from cosyserve.models.open_file import OpenFile
from cosyserve.voices import cache
from tests.folders import changed_starter
from tests.serving import CLIP
from tests.support import ROOT, loop_of, record_calls


def sound(engine, voice=None):
    return engine.speak("Good evening.", voice, seed=1).samples


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with Engine(device="cpu", dtype="float32") as engine:
        yield engine


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(ASSETS / "starter", tmp_path / "copy")


def test_voices_speak_on_once_the_folder_is_deleted(own, copy, tmp_path):
    own.add_voice("stored", CLIP)
    torch.save({"imported": {"embedding": own.frontend.voices.get("john").prompt.speaker}}, tmp_path / "spk2info.pt")
    own.import_voices(tmp_path / "spk2info.pt")
    before = {voice: sound(own, voice) for voice in ("ljspeech", "john", "stored", "imported")}
    own.update_weights_from_disk(copy)
    shutil.rmtree(copy)
    own.frontend.voices.close()  # as after two idle minutes
    assert all(np.array_equal(sound(own, voice), expected) for voice, expected in before.items())
    assert own.add_voice("new", CLIP).name == "new"
    with pytest.raises(CheckpointError, match=r"vocab\.json can't be read"):
        own.import_voices(tmp_path / "spk2info.pt")


def test_a_network_that_is_overwritten_says_so_unless_it_is_the_same(own, copy):
    own.update_weights_from_disk(copy)
    own.frontend.voices.close()
    (copy / "campplus.onnx").write_bytes(b"half")
    with pytest.raises(CheckpointError, match=r"campplus\.onnx was overwritten"):
        own.add_voice("new", CLIP)
    shutil.copyfile(ASSETS / "starter" / "campplus.onnx", copy / "campplus.onnx")
    assert own.add_voice("new", CLIP).name == "new"


def test_weights_that_cant_speak_are_refused(own, tmp_path):
    before, worker = sound(own), own.lifecycle.worker
    for file, factor in (("llm.pt", 1e30), ("flow.pt", 1e10), ("hift.pt", 1e30), ("flow.pt", 30)):
        folder = changed_starter(tmp_path / f"{file}{factor}", file, lambda tensor, by=factor: tensor.float() * by)
        for path in (folder, folder / file) if file == "llm.pt" else (folder,):
            with pytest.raises(CheckpointError, match="trial utterance"):
                own.update_weights_from_disk(path)
    for file in ("campplus.onnx", "speech_tokenizer_v3.onnx"):
        folder = shutil.copytree(ASSETS / "starter", tmp_path / file)
        os.truncate(folder / file, 9000)
        with pytest.raises(CheckpointError, match=f"{file} can't be run"):
            own.update_weights_from_disk(folder)
    assert own.lifecycle.worker is worker, "it never drained"
    assert own.weight_version == "default"
    assert np.array_equal(sound(own), before)


@pytest.mark.parametrize("written", ["llm.pt", "hift.pt"])
@pytest.mark.parametrize("size", [0, None])
def test_a_file_that_is_written_to_during_an_update_is_refused(own, copy, monkeypatch, written, size):
    read = OpenFile.read_into

    def read_and_write(file, *arguments):
        read(file, *arguments)
        if file.path.name == "llm.pt":
            (copy / written).write_bytes((copy / written).read_bytes()[:size])

    monkeypatch.setattr(OpenFile, "read_into", read_and_write)
    with pytest.raises(CheckpointError, match="changed while it was being read"):
        own.update_weights_from_disk(copy)
    assert len(sound(own))


def test_tensors_are_read_as_torch_reads_them(tmp_path):
    whole = torch.arange(60.0).view(6, 10)
    views = {"all": whole, "turned": whole.T, "part": whole[2:5, 1::3], "one": whole[3, 3], "none": whole[:0]}
    views |= {"half": whole.bfloat16(), "spread": whole[1].expand(3, 10), "kept": torch.nn.Parameter(whole + 1)}
    torch.save(views, tmp_path / "views.pt")
    found = tensor_files.read_tensors(tmp_path / "views.pt")
    assert isinstance(found, tensor_files.FileTensors)
    assert all(torch.equal(found[name], view) for name, view in views.items())


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "kind", ["zipped again", "deflated", "big-endian", "reordered", "old", "sparse", "meta", "negated", "nested"]
)
def test_an_unusual_file_is_read_whole(tmp_path, caplog, kind):
    plain, path = {"a": torch.arange(60.0), "b": torch.rand(7, 3), "c": torch.rand(7, 3)}, tmp_path / "odd.pt"
    extra = {"sparse": torch.eye(3).to_sparse(), "meta": torch.ones(3, device="meta")}.get(kind, 0)
    extra = torch.nested.nested_tensor([torch.rand(2), torch.rand(3)]) if kind == "nested" else extra
    stored = plain | {"unused": extra} | ({"b": torch._neg_view(-plain["b"])} if kind == "negated" else {})
    torch.save(stored, path, _use_new_zipfile_serialization=kind != "old")
    if kind in ("zipped again", "deflated", "big-endian", "reordered"):
        with zipfile.ZipFile(path) as archive:
            records = {name: archive.read(name) for name in archive.namelist()}
    if kind == "reordered":
        writer, swap = torch._C.PyTorchFileWriter(str(path)), {"odd/data/1": "odd/data/2", "odd/data/2": "odd/data/1"}
        for name in (swap.get(name, name) for name in records if not name.endswith(("/version", "serialization_id"))):
            writer.write_record(name.removeprefix("odd/"), records[name], len(records[name]))
        writer.write_end_of_file()
    elif kind in ("zipped again", "deflated", "big-endian"):
        if kind == "big-endian":
            records |= {
                n: np.frombuffer(data, "f4").byteswap().tobytes() for n, data in records.items() if "/data/" in n
            }
            records["odd/byteorder"] = b"big"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED if kind == "deflated" else zipfile.ZIP_STORED) as archive:
            for name, data in records.items():
                archive.writestr(name, data)
    found = tensor_files.read_tensors(path)
    assert found.keys() == plain.keys()
    assert all(torch.equal(found[name], plain[name]) for name in plain)
    assert "read whole" in caplog.text


def test_weights_that_changed_during_a_release_have_another_version(own, copy, tmp_path):
    own.update_weights_from_disk(copy / "llm.pt", "1")
    own.release_memory_occupation()
    shutil.copy(changed_starter(tmp_path, "llm.pt", lambda tensor: tensor * 1.1) / "llm.pt", copy)
    own.resume_memory_occupation()
    assert own.rollout("Hi.", audio=False)[0].weight_version == "1+changed"


@pytest.mark.parametrize(
    "path",
    ["~nouser/x", "a" * 300, f"/tmp/{'a' * 300}/b", "a\0b", "\ud800", "/dev/null", 3],
    ids=lambda path: ascii(path)[:12],
)
def test_a_path_that_cant_be_is_named(engine, path):
    for attempt in (engine.update_weights_from_disk, Engine):
        with pytest.raises(CheckpointError, match="model"):
            attempt(path)


def test_an_lm_alone_speaks_as_its_whole_folder_does(own, tmp_path, monkeypatch):
    folder = changed_starter(tmp_path, "llm.pt", lambda tensor: tensor * 1.1)
    (alone := tmp_path / "step-1").mkdir()
    shutil.copy(folder / "llm.pt", alone)
    with Engine(folder, device="cpu", dtype="float32") as fresh:
        expected, sums = sound(fresh), fresh.check_weights("checksum")
    opened = record_calls(monkeypatch, tensor_files, "load_plain", lambda path, *_: path.name)
    own.update_weights_from_disk(alone, "1")
    assert opened == ["llm.pt"]
    assert np.array_equal(sound(own), expected)
    assert own.rollout("Hi.", audio=False)[0].weight_version == own.weight_version == "1"
    own.check_weights("reset_tensors")  # the flow too, which must then be read again
    own.update_weights_from_disk(alone / "llm.pt")
    own.release_memory_occupation()
    own.resume_memory_occupation()
    assert own.check_weights("checksum") == sums
    assert own.rollout("Hi.", audio=False)[0].weight_version not in ("1", "default")
    shutil.copy(folder / "cosyvoice3.yaml", alone)  # a whole model that is still being written
    with pytest.raises(CheckpointError, match="lacks"):
        own.update_weights_from_disk(alone)
    with pytest.raises(CheckpointError, match="has no tensor"):
        own.update_weights_from_disk(folder / "flow.pt")


def test_skipped_tensors_are_neither_scrambled_nor_compared(own):
    names = own.check_weights("snapshot")["tensors"].keys()
    own.check_weights("reset_tensors", ["flow.", "vocoder."])
    own.release_memory_occupation()
    own.resume_memory_occupation()
    with pytest.raises(WeightsMismatchError) as caught:
        own.check_weights("compare")
    assert caught.value.tensors == sorted(name for name in names if name.startswith("lm."))
    assert own.check_weights("compare", ["lm."])["tensors"].keys() == names - set(caught.value.tensors)
    for bad in ([""], "lm.", [3]):
        with pytest.raises(InvalidRequestError, match="skip_tensor_list"):
            own.check_weights("compare", bad)


def test_a_pause_outlasts_an_update_and_a_resume(own):
    before = sound(own)
    own.pause_generation()
    own.update_weights_from_disk("starter")
    own.resume_memory_occupation()
    with pytest.raises(EngineUnavailableError, match="paused"):
        sound(own)
    own.continue_generation()
    assert np.array_equal(sound(own), before)


def test_a_flush_forgets_prompts_and_prefixes(own):
    before, scheduler = sound(own), loop_of(own).scheduler
    own.rollout("Hello there.", audio=False)
    assert scheduler.wave.prompts
    assert scheduler.lm.prefixes.blocks
    own.flush_cache()
    assert all(pool.free == pool.size for pool in (scheduler.wave.pages, scheduler.lm.blocks))
    assert np.array_equal(sound(own), before)


def test_a_request_that_is_enrolling_during_an_update_is_prepared_again(own, copy, monkeypatch):
    began, go, prepare = Event(), Event(), own.frontend.speech_request
    monkeypatch.setattr(own.frontend, "speech_request", lambda *a, **k: began.set() or (go.wait() and prepare(*a, **k)))
    with ThreadPoolExecutor(1) as pool:
        speaking = pool.submit(sound, own)
        began.wait()
        own.update_weights_from_disk(copy)
        again = record_calls(monkeypatch, own.frontend, "speech_request")
        go.set()
        assert len(speaking.result())
    assert len(again) == 1


def test_a_voices_cached_prompts_dont_pile_up(prompt, tmp_path):
    for step in range(cache.MOST_KEPT + 3):
        cache.write_prompt(path := tmp_path / f"{step}.safetensors", prompt)
        os.utime(path, (step, step))
    assert sorted(int(path.stem) for path in tmp_path.iterdir()) == list(range(3, cache.MOST_KEPT + 3))


def test_a_stall_of_the_whole_process_is_no_stuck_step(monkeypatch):
    """ctypes.PyDLL keeps the interpreter's lock, as a long call into any library may."""
    with Engine(device="cpu", dtype="float32", step_timeout=2) as engine, ThreadPoolExecutor(1) as pool:
        sound(engine)
        lm, stalls = loop_of(engine).lm, [3]

        def submit(rows, submit=lm.submit):
            if stalls:
                pool.submit(ctypes.PyDLL(None).sleep, stalls.pop()).result()
                time.sleep(0.1)  # in which the watchdog looks
            return submit(rows)

        monkeypatch.setattr(lm, "submit", submit)
        assert len(sound(engine))
        assert engine.running


FORKING = """
import os, sys
from cosyserve import Engine, EngineClosedError

engine = Engine(device="cpu")
begun = engine.stream("Hello there. " * 200)
next(begun)
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
    assert len(engine.speak("Hi.").samples)
    sys.exit()
calls = [lambda: engine.speak("Hi."), lambda: next(begun), lambda: engine.add_voice("a", b""), engine.flush_cache]
for call in (*calls, engine.release_memory_occupation, lambda: engine.update_weights_from_disk("starter")):
    try:
        call()
    except EngineClosedError as error:
        print("fork" in str(error))
if sys.argv[1] == "closed":
    engine.close()
    print(len(Engine(device="cpu").speak("Hi.").samples) > 0)
"""


@pytest.mark.parametrize(("ending", "answers"), [("left", 6), ("closed", 7)])
def test_a_forked_child_gets_an_error_and_exits(ending, answers):
    command, env = [sys.executable, "-c", FORKING, ending], os.environ | {"OMP_NUM_THREADS": "2"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=300, check=True)
    assert done.stdout.split() == ["True"] * answers
    assert "Traceback" not in done.stderr
