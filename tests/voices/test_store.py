"""The store on disk: its format, its limit, damage, and other processes."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import unicodedata
import zipfile
from dataclasses import replace

import pytest

from cosyserve.errors import ConfigurationError, InvalidRequestError, VoiceExistsError, VoiceNotFoundError
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.voices import store as storing
from cosyserve.voices.folders import data_folder
from cosyserve.voices.info import VoiceInfo, voice_id
from cosyserve.voices.library import VoiceLibrary
from cosyserve.voices.store import Entry, VoiceStore
from cosyserve.voices.upstream import pack, unpack
from tests.serving import CLIP
from tests.support import DATA, ROOT, error

WRITER = """
import os, signal, sys
from cosyserve.errors import InvalidRequestError
from cosyserve.voices import store
from cosyserve.voices.info import VoiceInfo, voice_id
def put(name, content):
    store.VoiceStore().put([store.Entry(VoiceInfo(voice_id(name), name, False, None, 1, 1), content)])
"""


def entry(name, content=b"clip"):
    return Entry(VoiceInfo(voice_id(name), name, False, None, 1, 1), content)


def writer(code, *arguments):
    return subprocess.Popen([sys.executable, "-c", WRITER + code, *arguments], cwd=ROOT)


@pytest.fixture
def store(home):
    return VoiceStore()


def names(store):
    return [info.name for info in store.infos()]


def test_a_store_of_format_1_is_still_read(store, voices):
    shutil.copytree(DATA / "store_1", store.folder)
    assert [(info.id, info.name, info.transcript) for info in voices.list()[2:]] == [
        ("voice_0b6fbd411a25b7fb505c9a57", "Zoë / narrator", "The morning light."),
        ("voice_5d796c4c7152cd526424f658", "中文男", None),
    ]
    assert store.find("zoë / narrator").consent == "Synthetic speech."
    assert len(voices.get("Zoë / narrator").prompt.tokens) == 27
    prompt, ids = unpack(store.find("中文男").content)
    assert (prompt.tokens, prompt.mel.shape, prompt.speaker.shape, ids) == ((1, 2, 3), (6, 80), (192,), (72, 105))
    assert VoiceLibrary(open_checkpoint("seeded")).get("中文男").transcript_ids == ids


@pytest.mark.parametrize(
    "then",
    [
        pytest.param("593626774fe255453d57da712db8a6287c3a93186d5cc280ff6b427e142e5108", id="19438bc"),
        pytest.param("b3d2209efc64be6d9012b90227cad803db68dc56398d53059ba5e876f6983dfc", id="13b7200"),
    ],
)
def test_a_voice_imported_for_an_earlier_starter_speaks_on_todays(store, engine, then):
    content = pack(VoiceLibrary(open_checkpoint("starter")).get("john").prompt, ())
    store.put([replace(entry("Old", content), model=then), replace(entry("Other", content), model=then[::-1])])
    old, john = (engine.speak("Hello.", voice, seed=1).samples for voice in ("Old", "john"))
    assert error(old, john) < 1e-3
    with pytest.raises(InvalidRequestError, match="imported for another model"):
        engine.speak("Hello.", "Other")


@pytest.mark.skipif(sys.platform != "linux", reason="each system has its own")
def test_the_default_folder_is_the_users_data_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_DATA_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert data_folder() == tmp_path / ".local" / "share" / "cosyserve"


def test_names_are_data_never_paths(store, tmp_path):
    odd = ["../up", str(tmp_path / "absolute"), "a\\b", "..", "CON", "lock", "draft.tmp", "*", "声" * 100]
    store.put([entry(name, name.encode()) for name in odd])
    assert [store.find(name).content.decode() for name in odd] == odd
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {store.folder}
    for name in odd:
        store.remove(name)
    with pytest.raises(VoiceNotFoundError):
        store.remove("lock")


@pytest.mark.parametrize("name", ["\ufeffAda", "\ufeff Ada", "A\ufeffda"])
def test_a_name_with_a_byte_order_mark_is_found_as_it_was_given(voices, name):
    added = voices.add(name, CLIP)
    assert (added.id, added.name) == ("voice_fdee430d40bd57deeac186cd", "Ada"), "as the first release stored it"
    assert voices.info(name) == voices.info("Ada") == added
    voices.remove(name)
    assert added not in voices.list()


def test_a_name_of_full_length_is_found_in_its_longest_spelling(store):
    store.put([entry(name := "\u1f82" * 100)])
    assert store.find(f" {unicodedata.normalize('NFD', name)} ").info.name == name


def test_a_damaged_entry_is_reported_hides_no_other_and_can_be_removed(store, caplog):
    rng, good = random.Random(0), entry("b", b"sound" * 100)
    store.put([entry("a"), good, entry("c")])
    path = store.folder / f"{good.info.id}.zip"
    whole, refused = path.read_bytes(), 0
    flipped = [whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :] for at in rng.sample(range(len(whole)), 100)]
    for data in [*flipped, b"", whole[:-30], (store.folder / f"{voice_id('a')}.zip").read_bytes()]:
        path.write_bytes(data)
        caplog.clear()
        try:
            assert store.find("b") == good  # a zip has bytes that mean nothing, such as dates
        except InvalidRequestError as error:
            assert "damaged" in str(error)
            assert names(VoiceStore()) == ["a", "c"]
            assert str(path) in caplog.text
            refused += 1
    assert refused > 80
    store.remove("b")
    assert not path.exists()


def test_an_entry_of_a_later_format_asks_for_an_upgrade(store):
    store.put([entry("a")])
    with zipfile.ZipFile(store.folder / f"{voice_id('b')}.zip", "w") as archive:
        archive.writestr("voice.json", json.dumps({"format": 2}))
    with pytest.raises(InvalidRequestError, match=r"format 2.*Upgrade"):
        store.find("b")
    assert names(store) == ["a"]


def test_a_full_store_refuses_a_new_name_before_reading_its_clip_and_still_replaces(store, voices, monkeypatch):
    monkeypatch.setattr(storing, "MAX_VOICES", 2)
    store.put([entry("a"), entry("b")])
    with pytest.raises(InvalidRequestError, match="limit is 2 stored voices"):
        voices.add("c", b"not audio")
    store.put([entry("a", b"new")])
    assert (names(store), store.find("a").content) == (["a", "b"], b"new")


def test_without_replace_a_taken_name_is_refused_before_its_clip_is_read_and_again_after(store, voices):
    store.put([entry("Ada")])
    with pytest.raises(VoiceExistsError, match="named 'ADA' already"):
        voices.add("ADA", b"not audio", replace=False)
    with pytest.raises(VoiceExistsError):  # someone else stores it during the enrolment
        voices.add("Bo", CLIP, check_wanted=lambda: store.put([entry("bo")]), replace=False)
    with pytest.raises(InvalidRequestError, match="True or False"):
        voices.add("Ada", CLIP, replace="false")
    assert [store.find(name).content for name in ("Ada", "Bo")] == [b"clip", b"clip"]


def test_without_replace_one_of_two_processes_gets_a_name(store):
    code = """
import time
from cosyserve.errors import VoiceExistsError
write, shelf = store._write, store.VoiceStore()
store._write = lambda *given: time.sleep(0.2) or write(*given)  # between the look and the write
put(sys.argv[1], b"ready")
while len(shelf.newest()) < 2:
    time.sleep(0.002)
try:
    shelf.put([store.Entry(VoiceInfo(voice_id("new"), "new", False, None, 1, 1), sys.argv[1].encode())], False)
except VoiceExistsError:
    sys.exit(9)
"""
    writers = {letter: writer(code, letter) for letter in "ab"}
    codes = {process.wait(60): letter for letter, process in writers.items()}
    assert codes.keys() == {0, 9}
    assert store.find("new").content.decode() == codes[0]


def test_a_full_disk_is_named_and_loses_nothing(store, monkeypatch):
    store.put([entry("a", b"old")])

    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ConfigurationError, match=r"No space left.*XDG_DATA_HOME"):
        store.put([entry("a", b"new")])
    assert store.find("a").content == b"old"
    assert not list(store.folder.glob("*.tmp"))


@pytest.mark.parametrize(
    ("moment", "left"),
    [("store.zipfile.ZipFile.close", b"old"), ("os.fsync", b"old"), ("store._forget_prompts", b"new")],
)
def test_a_process_killed_while_it_stores_a_voice_loses_none(store, caplog, moment, left):
    store.put([entry("a", b"old"), entry("b")])
    dying = writer(f"{moment} = lambda *_: os.kill(os.getpid(), signal.SIGKILL)\nput('a', b'new')")
    assert dying.wait(60) == -signal.SIGKILL
    assert (names(store), store.find("a").content, caplog.text) == (["a", "b"], left, "")
    store.put([entry("c")])  # its lock died with it
    assert not list(store.folder.glob("*.tmp"))


def test_processes_write_side_by_side_and_a_reader_sees_only_whole_voices(store, caplog):
    store.put([entry("shared", b"x" * 50000)])
    code = """
store.MAX_VOICES = 21
for number in range(15):
    put("shared", sys.argv[1].encode() * 50000)
    try:
        put(f"{sys.argv[1]}{number}", b"clip")
    except InvalidRequestError:
        pass
"""
    writers = [writer(code, letter) for letter in "ab"]
    while any(process.poll() is None for process in writers):
        assert store.find("shared").content in (b"x" * 50000, b"a" * 50000, b"b" * 50000)
        assert "shared" in names(store)
        time.sleep(0.002)
    assert [process.returncode for process in writers] == [0, 0]
    assert (len(names(store)), caplog.text) == (21, "")
    assert store.find("shared").content[:1] != b"x"
