"""Weights as trainers save them."""

import json
import os
import shutil
from collections import OrderedDict

import pytest
import torch
from safetensors.torch import save_file

from cosyserve import CheckpointError, Engine
from cosyserve.assets import ASSETS
from cosyserve.cli.main import main
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.tensor_files import FileTensors, read_tensors
from tests.folders import changed_starter

CPU, FLOAT = torch.device("cpu"), torch.float32
EMBEDDING, HEAD = "llm.model.model.embed_tokens.weight", "llm.model.lm_head.weight"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ASSETS / "starter", tmp_path / "model")


def weights_of(model):
    checkpoint = open_checkpoint(model)
    loaders = checkpoint.load_lm, checkpoint.load_flow, checkpoint.load_vocoder
    return [load(CPU, FLOAT).state_dict() for load in loaders]


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def as_deepspeed(tensors, path):
    shapes = [OrderedDict((name, tensor.shape) for name, tensor in tensors.items())]
    state = {"optimizer": None, "param_shapes": shapes, "sparse_tensor_module_names": set(), "ds_version": "0.15.1"}
    torch.save({"module": OrderedDict(tensors), "loss_dict": {"loss": torch.ones(())}, **state}, path)


def as_safetensors(tensors, path):
    path.unlink()
    tensors, tied = {name: tensor.contiguous() for name, tensor in tensors.items()}, None
    if EMBEDDING in tensors:  # as save_model leaves Qwen2's tied weights
        tensors[HEAD], tied = tensors.pop(EMBEDDING), {EMBEDDING: HEAD, "format": "pt"}
    save_file(tensors | {"step": torch.tensor(9)}, path.with_suffix(".safetensors"), tied)


WAYS = {
    "DDP": lambda tensors, path: torch.save(prefixed("module.", tensors) | {"epoch": 3}, path),
    "compiled under DDP": lambda tensors, path: torch.save(prefixed("module._orig_mod.", tensors), path),
    "under a key": lambda tensors, path: torch.save({"state_dict": tensors, "step": 9}, path),
    "DeepSpeed": as_deepspeed,
    "safetensors": as_safetensors,
    "DDP in safetensors": lambda tensors, path: as_safetensors(prefixed("module.", tensors), path),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_saving_loads_the_same_weights_a_tensor_at_a_time(folder, way):
    for name in ("llm.pt", "flow.pt", "hift.pt"):
        WAYS[way](torch.load(folder / name), folder / name)
    torch.testing.assert_close(weights_of(folder), weights_of("starter"), rtol=0, atol=0)
    assert isinstance(read_tensors(next(folder.glob("llm.*"))), FileTensors)


def test_a_folder_of_safetensors_speaks_as_the_starter(folder):
    for name in ("llm.pt", "flow.pt", "hift.pt"):
        as_safetensors(torch.load(folder / name), folder / name)
    with Engine(folder, device="cpu") as ours, Engine(device="cpu") as starter:
        assert (ours.speak("Hello.", seed=1).samples == starter.speak("Hello.", seed=1).samples).all()


def header(entry):
    text = json.dumps({"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | entry}).encode()
    return len(text).to_bytes(8, "little") + text + bytes(8)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"version https://git-lfs.github.com/spec/v1\n",
        b"\x02\0\0\0\0\0\0\0[]",
        header({})[:-1],
        header({"shape": [3]}),
        header({"data_offsets": [-8, 0]}),
        header({"data_offsets": [0.0, 8.0]}),
        header({"shape": "wide"}),
    ],
)
def test_damaged_safetensors_are_named(tmp_path, content):
    (file := tmp_path / "llm.safetensors").write_bytes(header({}))
    assert read_tensors(file)["x"].tolist() == [0, 0]
    file.write_bytes(content)
    with pytest.raises(CheckpointError, match=r"llm\.safetensors can't be read"):
        read_tensors(file)


def test_safetensors_that_are_cut_while_they_are_read_are_an_error_and_no_crash(folder):
    as_safetensors(torch.load(folder / "llm.pt"), folder / "llm.pt")
    tensors = read_tensors(folder / "llm.safetensors")
    os.truncate(folder / "llm.safetensors", 100)
    with pytest.raises(CheckpointError, match="changed while it was being read"):
        tensors[EMBEDDING]


def test_deepspeeds_own_folder_is_an_lm_alone_unless_a_model_is_in_it(tmp_path, folder):
    (saved := tmp_path / "epoch_0_whole").mkdir()
    for place in (saved, folder):
        as_deepspeed(torch.load(folder / "llm.pt"), place / "mp_rank_00_model_states.pt")
    (saved / "zero_pp_rank_0_mp_rank_00_optim_states.pt").touch()
    loaded, plain = (open_checkpoint(model, "starter").load_lm(CPU, FLOAT) for model in (saved, folder))
    torch.testing.assert_close(loaded.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert open_checkpoint(folder).lm_file == "llm.pt"


@pytest.mark.parametrize("given", ["tuned", "tuned/llm.pt"])
def test_an_lm_alone_speaks_as_the_whole_model_with_it(tmp_path, given):
    whole = changed_starter(tmp_path, "llm.pt", lambda tensor: tensor * 0.6)
    (tmp_path / "tuned").mkdir()
    shutil.copy(whole / "llm.pt", tmp_path / "tuned")

    def said(*flags):
        main(["say", "Hello there.", "--seed", "1", "--dtype", "float32", "-o", str(tmp_path / "a.pcm"), *flags])
        return (tmp_path / "a.pcm").read_bytes()

    assert said("--model", str(tmp_path / given), "--base-model", "starter") == said("--model", str(whole)) != said()
