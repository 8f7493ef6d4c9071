"""A library's failure, or the machine's, is never reported as the user's damaged file."""

import errno
import json
import os
import shutil

import pytest
import torch

from cosyserve import CheckpointError, ConfigurationError, InvalidRequestError
from cosyserve.assets import ASSETS
from cosyserve.audio.decode import decode, read_clip
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.settings import read_config
from cosyserve.models.tensor_files import read_tensors
from cosyserve.text.tokenizer import TextTokenizer
from cosyserve.voices.enrol import Enroller
from cosyserve.voices.store import VoiceStore
from cosyserve.voices.upstream import read_speakers
from tests.clips import file_of, speech


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = shutil.copytree(ASSETS / "starter", tmp_path_factory.mktemp("blame") / "model")
    torch.save({"her": {"embedding": torch.ones(192)}}, folder / "spk2info.pt")
    (folder / "clip.wav").write_bytes(file_of(speech(), rate=9000))
    return open_checkpoint(folder)


def clip(model):
    return decode((model.folder / "clip.wav").read_bytes(), 30)


def enrol(model):
    enroller = Enroller(model)
    try:
        return enroller.prompt(file_of(speech()))
    finally:
        enroller.release()


def speakers(model):
    return read_speakers(model.folder / "spk2info.pt", model)


READERS = {  # the library's call, its package, and what makes that call
    "weights": ("torch.load", "torch", lambda model: read_tensors(model.folder / "flow.pt")),
    "settings": ("yaml.load", "PyYAML", lambda model: read_config(model.folder)),
    "text": ("cosyserve.text.tokenizer._coders", "tokenizers", lambda model: TextTokenizer(model.text_folder)),
    "loading onnx": ("onnxruntime.SessionOptions", "onnxruntime", enrol),
    "running onnx": ("onnxruntime.InferenceSession.run", "onnxruntime", enrol),
    "opening a clip": ("av.open", "av", clip),
    "resampling": ("soxr.ResampleStream", "soxr", clip),
    "spk2info.pt": ("torch.load", "torch", speakers),
    "its fields": ("torch.as_tensor", "torch", speakers),
}


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("reader", READERS)
def test_a_broken_library_is_named_with_its_release(model, monkeypatch, reader):
    call, package, read = READERS[reader]
    read(model)
    monkeypatch.setattr(call, failing(ValueError("it has changed")))
    with pytest.raises(ConfigurationError, match=rf"not your file.* {package} \d.*it has changed"):
        read(model)


@pytest.mark.parametrize(
    ("reader", "error"),
    [
        ("weights", RuntimeError("unable to mmap 9 bytes from file <flow.pt>: Cannot allocate memory (12)")),
        ("spk2info.pt", RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes")),
        ("settings", OSError(errno.EMFILE, os.strerror(errno.EMFILE))),
        ("loading onnx", RuntimeError("Exception during initialization: std::bad_alloc")),
        ("text", MemoryError()),
        ("resampling", MemoryError()),
    ],
)
def test_a_shortage_is_named(model, monkeypatch, reader, error):
    call, _, read = READERS[reader]
    monkeypatch.setattr(call, failing(error))
    with pytest.raises(ConfigurationError, match="too little memory, or too few open files"):
        read(model)


@pytest.mark.parametrize(
    ("reader", "error", "named"),
    [
        ("weights", OSError(errno.EIO, os.strerror(errno.EIO)), "disk failed"),
        ("settings", OSError(errno.ESTALE, os.strerror(errno.ESTALE)), "disk failed"),
        ("loading onnx", RuntimeError("Load model from campplus.onnx failed:system error number 5"), "disk failed"),
        ("loading onnx", RuntimeError("Load model from campplus.onnx failed:system error number 24"), "too few open"),
    ],
)
def test_the_systems_failure_is_named(model, monkeypatch, reader, error, named):
    call, _, read = READERS[reader]
    monkeypatch.setattr(call, failing(error))
    with pytest.raises(ConfigurationError, match=named):
        read(model)


def test_a_clips_path_is_not_blamed_for_the_disk(monkeypatch):
    with pytest.raises(InvalidRequestError, match="No such file"):
        read_clip("Too many open files.wav")
    with monkeypatch.context() as patch, pytest.raises(ConfigurationError, match="disk failed"):
        patch.setattr("pathlib.Path.open", failing(OSError(errno.EIO, os.strerror(errno.EIO))))
        read_clip("clip.wav")


def test_a_stored_voice_is_not_called_damaged_for_want_of_files_or_rights(monkeypatch):
    monkeypatch.setattr("zipfile.ZipFile", failing(OSError(errno.EMFILE, os.strerror(errno.EMFILE))))
    with pytest.raises(ConfigurationError, match="too few open files"):
        VoiceStore().find("her")
    monkeypatch.setattr("zipfile.ZipFile", failing(PermissionError(errno.EACCES, "Permission denied")))
    with pytest.raises(InvalidRequestError, match=r"can't be read \(Permission denied"):
        VoiceStore().find("her")


def test_a_codec_that_av_lacks_is_not_called_damage():
    data = file_of(speech())
    with pytest.raises(InvalidRequestError, match="has no decoder"):
        decode(data[:20] + b"\x34\x12" + data[22:], 30)


def test_a_broken_hub_client_is_not_a_wrong_name(monkeypatch):
    monkeypatch.setattr("huggingface_hub.list_repo_files", failing(TypeError("it has changed")))
    with pytest.raises(ConfigurationError, match=r"huggingface_hub \d.*it has changed"):
        open_checkpoint("nobody/nothing")


@pytest.mark.parametrize("spoil", [list, lambda tokens: tokens | {"ab": -1}, lambda tokens: tokens | {"\ud800": 256}])
def test_a_damaged_vocabulary_is_still_named(model, tmp_path, spoil):
    file = shutil.copytree(model.text_folder, tmp_path / "text") / "vocab.json"
    file.write_text(json.dumps(spoil(json.loads(file.read_bytes()))))
    with pytest.raises(CheckpointError, match=r"vocab\.json"):
        TextTokenizer(file.parent)
