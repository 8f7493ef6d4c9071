"""Models by their hub id, from a stand-in hub that fills a real cache."""

import os
import shutil

import huggingface_hub
import pytest

from cosyserve import CheckpointError
from cosyserve.assets import ASSETS
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.hub import COSYVOICE3

STARTER = ASSETS / "starter"
TEXT = [f"CosyVoice-BlankEN/{name}" for name in ("config.json", "vocab.json", "merges.txt")]
REST = {"cosyvoice3.yaml", *TEXT, "flow.pt", "hift.pt", "speech_tokenizer_v3.onnx", "campplus.onnx"}
OLD, NEW = "a" * 40, "b" * 40


class Hub:
    def __init__(self, cache):
        self.cache, self.downloads, self.online = cache, [], True
        self.files = {*REST, "llm.pt", "llm.rl.pt", "llm.safetensors", "CosyVoice-BlankEN/model.safetensors"}

    def list_repo_files(self, repo, *, revision):
        if not self.online:
            raise OSError("403 Forbidden")
        return sorted(self.files | ({*REST} if repo == COSYVOICE3 else set()))

    def snapshot_download(self, repo, *, revision, allow_patterns):
        self.downloads.append((repo, revision, set(allow_patterns)))
        commit, root = OLD if revision in ("v1", OLD) else NEW, self.cache / f"models--{repo.replace('/', '--')}"
        for name in allow_patterns:
            (file := root / "snapshots" / commit / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(STARTER / ("llm.pt" if name.startswith("llm") else name), file)
        if revision != commit:
            (root / "refs").mkdir(exist_ok=True)
            (root / "refs" / (revision or "main")).write_text(commit)
        return root / "snapshots" / commit


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    scan = huggingface_hub.scan_cache_dir
    monkeypatch.setattr(huggingface_hub, "scan_cache_dir", lambda: scan(tmp_path))
    monkeypatch.setattr(huggingface_hub, "list_repo_files", hub.list_repo_files)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub.snapshot_download)
    return hub


@pytest.mark.parametrize(
    ("model", "repo", "revision", "lm_file", "commit"),
    [
        ("cosyvoice3", COSYVOICE3, None, "llm.pt", NEW),
        ("cosyvoice3-rl", COSYVOICE3, None, "llm.rl.pt", NEW),
        ("cosyvoice3-rl@v1", COSYVOICE3, "v1", "llm.rl.pt", OLD),
        ("a/b", "a/b", None, "llm.pt", NEW),
        (f"a/b@{OLD}", "a/b", OLD, "llm.pt", OLD),
    ],
)
def test_only_the_needed_files_are_downloaded_and_only_once(hub, caplog, model, repo, revision, lm_file, commit):
    first = open_checkpoint(model)
    hub.online = False
    assert open_checkpoint(model) == first
    assert (first.folder.name, first.lm_file) == (commit, lm_file)
    assert hub.downloads == [(repo, revision, {lm_file, *REST})]
    assert "can't be asked" not in caplog.text


def test_safetensors_are_downloaded_where_there_is_no_pt(hub):
    hub.files.remove("llm.pt")
    assert open_checkpoint("a/b").lm_file == "llm.safetensors"
    assert hub.downloads == [("a/b", None, {"llm.safetensors", *REST})]


def test_an_lm_alone_takes_the_rest_of_the_real_model_but_not_its_lm(hub):
    hub.files = {"llm.pt", "README.md"}
    checkpoint = open_checkpoint("a/b")
    assert hub.downloads == [("a/b", None, {"llm.pt"}), (COSYVOICE3, None, REST)]
    assert "a--b" in checkpoint.lm_file and "FunAudioLLM" in str(checkpoint.folder)
    hub.online = False
    assert open_checkpoint("a/b") == checkpoint


def test_a_cache_filled_by_commit_works_offline_but_never_for_another_revision(hub, caplog):
    old = open_checkpoint(f"a/b@{OLD}")
    for file in old.folder.rglob("*"):
        os.utime(file, (1, 1))
    new = open_checkpoint(f"a/b@{NEW}")
    hub.online = False
    assert open_checkpoint("a/b") == new
    assert f"its commit {NEW} in the cache is used" in caplog.text
    assert open_checkpoint("a/b@aaaaaaa") == old
    (new.folder / "flow.pt").unlink()
    assert open_checkpoint("a/b") == old
    with pytest.raises(CheckpointError, match=r"a/b@v2.*403 Forbidden"):
        open_checkpoint("a/b@v2")


def test_a_short_tag_is_not_taken_for_the_start_of_a_commit(hub):
    open_checkpoint(f"a/b@{OLD}")
    hub.online = False
    with pytest.raises(CheckpointError, match=r"a/b@a,.*403 Forbidden"):
        open_checkpoint("a/b@a")


def test_what_is_wrong_is_said_before_anything_is_downloaded(hub):
    hub.files.remove("cosyvoice3.yaml")
    with pytest.raises(CheckpointError, match=r"a/b on the Hugging Face hub lacks cosyvoice3\.yaml"):
        open_checkpoint("a/b")
    hub.online = False
    with pytest.raises(CheckpointError, match=r"nobody/nothing.*403 Forbidden"):
        open_checkpoint("nobody/nothing")
    for name in ("startr", "a/b@", "a/b@x/../../y", "starter@v1"):
        with pytest.raises(CheckpointError, match=f"'{name}' is not a folder"):
            open_checkpoint(name)
    with pytest.raises(CheckpointError, match=r"flow\.pt is not CosyVoice3's LM"):
        open_checkpoint(STARTER / "flow.pt")
    assert not hub.downloads
