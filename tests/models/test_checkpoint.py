"""Loading a model's folder, and enrolling its voices."""

import os
import shutil
from dataclasses import replace

import pytest
import torch

from cosyserve import CheckpointError, Engine
from cosyserve.assets import ASSETS
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.config import ModelConfig
from cosyserve.models.flow import Flow
from cosyserve.models.lm import Lm
from cosyserve.models.seeded import SeededTensors
from cosyserve.models.settings import read_config
from cosyserve.models.tensor_names import parts
from cosyserve.models.vocoder import Vocoder
from cosyserve.voices.enrol import Enroller
from cosyserve.voices.library import VoiceLibrary
from tests.support import DATA, record_calls

CPU, FLOAT = torch.device("cpu"), torch.float32
TEXT = "CosyVoice-BlankEN"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ASSETS / "starter", tmp_path / "model")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


class Explosive:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_the_starter_is_small_and_says_what_it_is():
    assert sum(file.stat().st_size for file in ASSETS.rglob("*") if file.is_file()) < 20e6
    assert "--model cosyvoice3" in open_checkpoint("starter").config.notice


def test_settings_in_upstreams_syntax_give_the_real_model(folder):
    shutil.copy(DATA / "hyper.yaml", folder / "cosyvoice3.yaml")
    shutil.copy(ASSETS / "seeded" / "qwen_config.json", folder / TEXT / "config.json")
    assert read_config(folder) == open_checkpoint("seeded").config == ModelConfig()


@pytest.mark.parametrize(
    ("section", "has"),
    [("{}", True), ("{system_prompt: ''}", False), ("{system_prompt: '', token_text: true}", True)],
)
def test_the_streamed_layout_comes_from_the_settings(folder, section, has):
    settings = (DATA / "hyper.yaml").read_text().replace("some.Lm\n", "some.Lm\n    mix_ratio: [7, 9]\n")
    (folder / "cosyvoice3.yaml").write_text(f"{settings}cosyserve: {section}\n")
    config = read_config(folder)
    assert (config.lm.group_ids, config.lm.group_tokens, config.rules.token_text) == (7, 9, has)


def test_every_tensor_of_the_real_files_has_its_place():
    config = ModelConfig()
    with torch.device("meta"):
        networks = {"llm.pt": Lm(config.lm), "flow.pt": Flow(config.flow), "hift.pt": Vocoder(config.vocoder)}
    for file, network in networks.items():
        rows = SeededTensors(ASSETS / "seeded" / "tensors.tsv", file).rows
        theirs = {n.replace("parametrizations.", "").removesuffix(".original1"): r.shape for n, r in rows.items()}
        ours = {part.name: part.shape for found in parts(network).values() for part in found}
        assert ours == {name: shape for name, shape in theirs.items() if not name.endswith("original0")}


def test_fine_tuned_and_older_files_load_to_the_same_weights(folder):
    expected = open_checkpoint(folder).load_vocoder(CPU, FLOAT).state_dict()
    renames = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
    stored = {"epoch": 3, "step": 9, "discriminator.mpd.weight": torch.ones(2)}
    for name, tensor in torch.load(folder / "hift.pt").items():
        stored["generator." + next((name.replace(a, b) for a, b in renames.items() if a in name), name)] = (
            tensor.float()
        )
    torch.save(stored, folder / "hift.pt")
    torch.testing.assert_close(open_checkpoint(folder).load_vocoder(CPU, FLOAT).state_dict(), expected)


FILES = ["llm.pt", "flow.pt", "hift.pt", "cosyvoice3.yaml", "speech_tokenizer_v3.onnx", "campplus.onnx"]
FILES += [f"{TEXT}/config.json", f"{TEXT}/vocab.json"]


@pytest.mark.parametrize("file", [*FILES, f"{TEXT}/merges.txt"])
def test_a_missing_file_is_named(folder, file):
    (folder / file).unlink()
    with pytest.raises(CheckpointError, match=f"lacks {file}"):
        Engine(folder)


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("file", FILES)
def test_a_cut_off_file_is_named(folder, file, share):
    os.truncate(folder / file, int(share * (folder / file).stat().st_size))
    with pytest.raises(CheckpointError, match=file):
        Engine(folder, device="cpu").speak("Hi")


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("cosyvoice3.yaml", "depth: 3", "depth: 2", r"flow.pt .*transformer_blocks.2"),
        ("cosyvoice3.yaml", "depth: 3", "depth: 4", r"flow.pt has no tensor .*transformer_blocks.3"),
        ("cosyvoice3.yaml", "depth: 3", "depth: many", r"yaml: .*depth is 'many'"),
        ("cosyvoice3.yaml", "base_channels: 128", "base_channels: 64", r"hift.pt .*\(128,"),
        ("cosyvoice3.yaml", "sample_rate: 24000", "sample_rate: 22050", r"yaml: sample_rate is 22050"),
        ("cosyvoice3.yaml", "format: 1", "format: 2", r"yaml is in format 2"),
        ("cosyvoice3.yaml", "[20, 15]", "[5]", r"yaml: llm.mix_ratio is \[5\]"),
        ("cosyvoice3.yaml", "[20, 15]", "[0, 15]", r"yaml: llm.mix_ratio is \[0, 15\]"),
        ("cosyvoice3.yaml", "top_p: 0.5", "top_p: 8", r"yaml: top_p"),
        ("cosyvoice3.yaml", "flow_steps: ", "flow_steps: -", r"yaml: cosyserve.flow_steps"),
        (f"{TEXT}/config.json", '"hidden_size": 192', '"hidden_size": 96', r"llm.pt doesn't match"),
        (f"{TEXT}/merges.txt", "0.2\n", "0.2\na b\n", r"merges.txt is cut off"),
    ],
)
def test_a_mismatch_is_named(folder, file, old, new, named):
    edit(folder / file, old, new)
    with pytest.raises(CheckpointError, match=named):
        Engine(folder, device="cpu")


def test_no_checkpoint_or_yaml_runs_code(folder, tmp_path):
    target, settings = tmp_path / "ran", folder / "cosyvoice3.yaml"
    settings.write_text(settings.read_text() + f"boom: !apply:os.mkdir ['{target}']\n")
    assert open_checkpoint(folder).config == open_checkpoint("starter").config
    torch.save({"weight": Explosive(target)}, folder / "hift.pt")
    with pytest.raises(CheckpointError, match=r"hift\.pt is not a plain state dict"):
        Engine(folder)
    edit(settings, "!apply:", "!!python/object/apply:")
    with pytest.raises(CheckpointError, match=r"cosyvoice3\.yaml"):
        open_checkpoint(folder)
    assert not target.exists()


def test_every_openai_name_resolves_for_every_model():
    names = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse Alloy".split()  # noqa: SIM905
    for model, count in (("starter", 2), ("seeded", 1)):
        voices = VoiceLibrary(open_checkpoint(model))
        assert {voices.get(name) for name in names} == {voices.get(name) for name in voices.names}
        assert len(voices.names) == count


def test_a_voice_is_enrolled_once_until_its_cache_is_damaged_or_the_model_changes(
    folder, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    enrolments, checkpoint = record_calls(monkeypatch, Enroller, "prompt"), open_checkpoint(folder)
    first, second = (VoiceLibrary(checkpoint).get("john").prompt for _ in range(2))
    assert len(enrolments) == 1
    assert (second.tokens, second.mel.shape, second.speaker.shape) == (
        first.tokens,
        (2 * len(first.tokens), 80),
        (192,),
    )
    assert torch.equal(first.mel, second.mel)
    (entry,) = (tmp_path / "cache").rglob("*.safetensors")
    os.truncate(entry, 100)
    assert VoiceLibrary(checkpoint).get("john").prompt.tokens == first.tokens
    assert "enrolled again" in caplog.text
    os.utime(folder / "campplus.onnx", (1, 1))
    VoiceLibrary(checkpoint).get("john")
    assert len(enrolments) == 3


def test_a_cache_that_cannot_be_written_is_a_logged_fallback(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert VoiceLibrary(open_checkpoint("starter")).get("john").prompt.tokens
    assert "can't be cached" in caplog.text


def test_another_models_speech_tokenizer_is_named(folder):
    checkpoint = open_checkpoint(folder)
    config = replace(checkpoint.config, flow=replace(checkpoint.config.flow, speech_vocabulary=20))
    with pytest.raises(CheckpointError, match=r"speech_tokenizer_v3\.onnx doesn't match"):
        VoiceLibrary(replace(checkpoint, config=config)).get("john")
