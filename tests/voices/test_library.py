"""The voices that a model can speak in: references, stored voices, aliases and imports."""

import gc
import os
import shutil
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import torch

from cosyserve.assets import ASSETS
from cosyserve.errors import ConfigurationError, InvalidRequestError, VoiceNotFoundError
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.text.tokenizer import TextTokenizer
from cosyserve.voices import enrol, library
from cosyserve.voices.enrol import Enroller
from cosyserve.voices.library import VoiceLibrary
from tests.clips import TRANSCRIPT, file_of, pitch, silence, speech
from tests.support import record_calls, wait_until

LOW, HIGH = file_of(speech("john")), file_of(speech("ljspeech"))


def same(first, second):
    return first.tokens == second.tokens and torch.equal(first.mel, second.mel)


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(ASSETS / "starter", tmp_path / "model")


def test_a_stored_voice_is_found_by_name_or_id_until_it_is_removed(voices, home):
    info = voices.add(" Zoë ", LOW, f"You are a helpful assistant.<|endofprompt|>{TRANSCRIPT}\r\n", "given")
    assert (info.name, info.builtin, info.transcript, info.warnings) == ("Zoë", False, TRANSCRIPT, ())
    assert [found.name for found in voices.list()] == ["ljspeech", "john", "Zoë"]
    assert voices.list()[2] == voices.info("ZOE\u0308") == voices.info(info.id) == info
    assert voices.get("zoë") is voices.get(info.id)
    assert same(voices.get("Zoë").prompt, voices.reference(LOW, TRANSCRIPT).prompt)
    voices.remove(info.id)
    for use in (voices.get, voices.info, voices.remove):
        with pytest.raises(VoiceNotFoundError, match="Zoë"):
            use("Zoë")
    assert [path.name for path in home.rglob("*") if path.is_file() and path.name != "lock"] == []


def test_each_speaker_enrolled_afresh_gives_that_speakers_pitch(engine, voices):
    for name, low, high in (("john", 80, 145), ("ljspeech", 160, 280)):
        heard = engine.speak("Please hold the line while I check your account.", name, seed=0).samples
        voices.add("fresh", file_of(np.concatenate([silence(3), heard * 0.01]), "mp3", "libmp3lame", 44100, "stereo"))
        assert low < pitch(engine.speak("Can you hear me now?", "fresh", seed=0).samples) < high


def test_replaced_clip_is_the_new_voice_at_once_and_a_bad_one_replaces_nothing(voices, starter):
    other = VoiceLibrary(starter)
    voices.add("a", LOW)
    assert same(other.get("a").prompt, other.reference(LOW).prompt)
    voices.add("A", HIGH)
    with pytest.raises(InvalidRequestError, match="silent"):
        voices.add("a", file_of(silence(2)))
    assert same(other.get("a").prompt, other.reference(HIGH).prompt)
    voices.add("a", HIGH, TRANSCRIPT)
    assert (other.get("a").transcript, len(other.list())) == (TRANSCRIPT, 3)


def test_a_stored_voice_is_enrolled_once_by_each_model(voices, starter, copied, monkeypatch):
    voices.add("a", LOW, TRANSCRIPT)
    enrolments = record_calls(monkeypatch, Enroller, "prompt")
    first = VoiceLibrary(starter).get("a")
    assert not enrolments
    with ThreadPoolExecutor(4) as pool:
        (second,) = set(pool.map(VoiceLibrary(open_checkpoint(copied)).get, "aaaa"))
    assert (len(enrolments), second.transcript) == (1, TRANSCRIPT)
    assert same(first.prompt, second.prompt)


@pytest.mark.parametrize(
    "name", ["", " ", "a\nb", "a\0", "x" * 101, "\ud800", 7, None, "John", "alloy", "voice_" + "0" * 24]
)
def test_a_name_that_cannot_be_used_is_refused(voices, name):
    with pytest.raises(InvalidRequestError) as caught:
        voices.add(name, LOW)
    assert (caught.value.param, len(voices.list())) == ("name", 2)


def test_a_long_transcript_and_the_removal_of_a_built_in_voice_are_refused(voices):
    with pytest.raises(InvalidRequestError, match="limit is 2,000"):
        voices.reference(LOW, "a" * 2001)
    with pytest.raises(InvalidRequestError, match="built in"):
        voices.remove("Nova")


def test_aliases_name_built_in_and_stored_voices(home, starter):
    voices = VoiceLibrary(starter, {"Alloy": "Ada", "narrator": "onyx"})
    assert voices.info("narrator").name == "john"
    with pytest.raises(VoiceNotFoundError, match="'Ada', which 'alloy' is an alias of"):
        voices.get("alloy")
    voices.add("Ada", HIGH)
    assert voices.get("alloy") is voices.get("ada")
    with pytest.raises(InvalidRequestError, match="alias"):
        voices.add("narrator", HIGH)
    for aliases in ({"john": "Ada"}, {"a": ""}, {"a": 1}, ["a=b"]):
        with pytest.raises(ConfigurationError, match="alias"):
            VoiceLibrary(starter, aliases)


def test_seeded_refuses_clips_by_name(voices):
    voices.add("a", LOW)
    seeded = VoiceLibrary(open_checkpoint("seeded"))
    for use in (
        lambda: seeded.add("b", LOW),
        lambda: seeded.reference(LOW),
        lambda: seeded.tokens_of(LOW),
        lambda: seeded.get("a"),
    ):
        with pytest.raises(InvalidRequestError, match=r"`seeded`.*starter or cosyvoice3"):
            use()


def test_leaks_references_are_cached_by_content_under_a_bound(home, starter, monkeypatch):
    monkeypatch.setattr(library, "MAX_REFERENCES", 4)
    voices, enrolments = VoiceLibrary(starter), record_calls(monkeypatch, Enroller, "prompt", lambda *_: None)
    with ThreadPoolExecutor(4) as pool:
        (favourite,) = set(pool.map(voices.reference, [LOW] * 4))
    alive, threads = weakref.WeakSet(), threading.active_count()
    for number in range(20):
        alive.add(voices.reference(file_of(speech()[: 24000 + number])).prompt)
        assert voices.reference(bytearray(LOW)) is favourite
    assert (len(alive), len(enrolments)) == (3, 21)
    wait_until(lambda: threading.active_count() <= threads)
    assert not list(home.rglob("*"))


def test_the_networks_load_once_for_many_clips_and_go_when_idle(voices, monkeypatch):
    sessions = record_calls(monkeypatch, onnxruntime.InferenceSession, "__init__", lambda this, *_: weakref.ref(this))
    voices.reference(LOW)
    voices.tokens_of(LOW)
    monkeypatch.setattr(enrol, "IDLE_SECONDS", 0.01)
    voices.reference(HIGH)
    assert len(sessions) == 2
    wait_until(lambda: not voices._enroller._sessions)
    gc.collect()
    assert [session() for session in sessions] == [None, None]
    assert len(voices.tokens_of(HIGH)[0]) == 97


def test_enrolment_takes_turns_on_a_yielding_thread_and_stalls_no_stream(engine, home, monkeypatch):
    voices, entered, release, run = engine.frontend.voices, [], threading.Event(), Enroller._run
    voices.add("ready", LOW)
    voices.get("john")

    def held(*args):
        entered.append(os.nice(0))
        assert release.wait(60)
        return run(*args)

    monkeypatch.setattr(Enroller, "_run", held)
    with ThreadPoolExecutor(2) as pool:
        adding = [pool.submit(voices.add, name, HIGH) for name in "ab"]
        wait_until(lambda: entered)
        assert [engine.speak("Hello.", name).finish_reason for name in ("john", "ready")] == ["stop", "stop"]
        assert len(entered) == 1
        release.set()
    assert [future.result().name for future in adding] == ["a", "b"]
    assert sys.platform != "linux" or entered[0] == min(19, os.nice(0) + enrol.NICENESS)


def saved(voices, text=f"You are a helpful assistant.<|endofprompt|>{TRANSCRIPT}"):
    """A speaker as upstream saves it."""
    prompt, tokenizer = voices.get("john").prompt, TextTokenizer(ASSETS / "starter" / "CosyVoice-BlankEN")
    system, marker, words = text.rpartition("<|endofprompt|>")
    ids = tokenizer.encode(system) + [tokenizer.end_of_prompt] * bool(marker) + tokenizer.encode(words)
    tokens = torch.tensor([prompt.tokens], dtype=torch.int32)
    fields = {"prompt_text": torch.tensor([ids]), "prompt_speech_feat": prompt.mel[None]}
    fields |= {"llm_prompt_speech_token": tokens, "flow_prompt_speech_token": tokens}
    fields |= {f"{key}_len": torch.tensor([value.shape[1]]) for key, value in fields.items()}
    return fields | {"llm_embedding": prompt.speaker[None], "flow_embedding": prompt.speaker[None]}


def test_import_takes_cuda_tensors_and_speakers_with_only_an_embedding(engine, voices, tmp_path, monkeypatch):
    john = voices.get("john").prompt
    speakers = {"marked": saved(voices), "bare": saved(voices, TRANSCRIPT), "中文男": {"embedding": john.speaker[None]}}
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save(speakers, tmp_path / "spk2info.pt")
    assert b"cuda:0" in (tmp_path / "spk2info.pt").read_bytes()
    assert [info.seconds for info in voices.import_upstream(tmp_path / "spk2info.pt")] == [3.88, 3.88, 0]
    for name in ("marked", "bare"):
        assert same(voices.get(name).prompt, john)
        assert bytes(voices.get(name).transcript_ids).decode() == TRANSCRIPT
    assert voices.get("中文男").prompt.mel.shape == (0, 80)
    assert 80 < pitch(engine.speak("Can you hear me now?", "中文男", seed=0).samples) < 145


def test_an_imported_voice_is_bound_to_its_models_content_not_its_path(voices, copied, tmp_path):
    torch.save({"a": saved(voices)}, tmp_path / "spk2info.pt")
    voices.import_upstream(tmp_path / "spk2info.pt")
    assert VoiceLibrary(open_checkpoint(copied)).get("a").prompt.tokens
    weights = torch.load(copied / "flow.pt")
    list(weights.values())[len(weights) // 2].view(-1)[0] += 1
    torch.save(weights, copied / "flow.pt")
    with pytest.raises(InvalidRequestError, match="imported for another model"):
        VoiceLibrary(open_checkpoint(copied)).get("a")


def test_import_replaces_an_earlier_import_but_never_a_clip(voices, tmp_path):
    kept = voices.add("Ada", HIGH)
    torch.save(dict.fromkeys(["ada", "john", "new"], saved(voices)), tmp_path / "spk2info.pt")
    for _ in range(2):
        infos = voices.import_upstream(tmp_path / "spk2info.pt")
        assert [(i.name, len(i.warnings)) for i in infos] == [("ada (imported)", 1), ("john (imported)", 1), ("new", 0)]
    assert (voices.info("Ada"), len(voices.list())) == (kept, 6)


class Code:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_import_names_what_is_wrong_runs_nothing_and_stores_nothing(voices, tmp_path):
    good, path = saved(voices), tmp_path / "spk2info.pt"
    for bad, named in [
        (Code(tmp_path / "ran"), "not run"),
        (torch.zeros(3), "no flow_embedding"),
        ({"embedding": torch.ones(1, 256)}, "192 values"),
        ({"embedding": torch.full((1, 192), torch.nan)}, "NaN"),
        (good | {"flow_prompt_speech_token": good["flow_prompt_speech_token"] + 5000}, "ids from 0 to 1167"),
        (good | {"prompt_speech_feat": torch.zeros(1, 20, 80)}, "2 rows of 80"),
        (good | {"prompt_text": torch.tensor([[151646]])}, "prompt_text"),
    ]:
        torch.save({"good": good, "bad": bad}, path)
        with pytest.raises(InvalidRequestError, match=named):
            voices.import_upstream(path)
    os.truncate(path, 1000)
    for file in (path, ASSETS / "voices" / "john.wav", tmp_path / "absent.pt", tmp_path):
        with pytest.raises(InvalidRequestError, match=r"not a spk2info|can't be read"):
            voices.import_upstream(file)
    assert len(voices.list()) == 2
    assert not (tmp_path / "ran").exists()
