"""The public Engine, with the starter."""

import argparse
import asyncio
import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import cosyserve
from cosyserve import Engine, EngineClosedError, InvalidRequestError, Speech
from cosyserve.cli.options import add_engine_flags, engine_arguments
from cosyserve.speech import join
from tests.support import DATA, LONG, ROOT, SENTENCES, error, is_idle, is_paused, loop_of, record_calls, wait_until


def pitch(speech):
    """The median over the loud frames of the strongest period from 80 to 300 Hz."""
    frames = torch.from_numpy(speech.samples).unfold(0, 1200, 600)
    loud = frames[frames.std(1) > 0.05]
    correlation = torch.fft.irfft(torch.fft.rfft(loud, 2400).abs().square())
    return 24000 / float(80 + correlation[:, 80:300].argmax(1).median())


def test_speak_gives_speech_that_ends_by_itself(engine):
    speech = engine.speak(SENTENCES[0], seed=1)
    assert isinstance(speech, Speech)
    assert (speech.sample_rate, speech.samples.dtype, speech.finish_reason) == (24000, np.float32, "stop")
    assert len(speech.samples) == 960 * len(speech.tokens)
    assert 1.5 < len(speech.samples) / 24000 < 5
    assert 0.02 < speech.samples.std() < 0.2


def test_streamed_equals_whole_sync_and_async(engine):
    async def both():
        chunks = [chunk async for chunk in engine.astream(SENTENCES[1], "john", seed=3)]
        return (
            join(chunks),
            await engine.aspeak(SENTENCES[1], "john", seed=3),
            engine.speak(SENTENCES[1], "onyx", seed=3),
        )

    chunks = list(engine.stream(SENTENCES[1], "john", seed=3))
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert [len(chunk.tokens) for chunk in chunks[:2]] == [15, 25]
    for speech in asyncio.run(both()):
        assert speech.tokens == join(chunks).tokens
        assert error(speech.samples, join(chunks).samples) < 1e-3


def test_the_seed_and_nothing_else_fixes_the_draws(engine):
    def tokens(seed):
        torch.manual_seed(0)
        return engine.speak("Zxqv wrtplk nnghth.", seed=seed, temperature=2, top_p=1).tokens

    assert tokens(1) == tokens(1) != tokens(2)
    assert tokens(None) != tokens(None)


def test_crossed_voices_eight_threads_each_get_their_solo_run(engine, monkeypatch):
    jobs = [(" ".join(SENTENCES[i : i + 1 + i % 2]), engine.voices[i % 2]) for i in range(8)]
    solos = [engine.speak(*job, seed=5) for job in jobs]
    batches = record_calls(monkeypatch, loop_of(engine).wave, "submit", lambda rows: {row.flow.prompt for row in rows})
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda job: engine.speak(*job, seed=5), jobs))
    assert max(map(len, batches)) == 2
    for speech, solo in zip(together, solos, strict=True):
        assert speech.tokens == solo.tokens
        assert error(speech.samples[:48000], solo.samples[:48000]) < 1e-3
        assert error(speech.samples, solo.samples) < 1e-2
    assert all(pitch(high) > 155 and pitch(low) < 140 for high, low in zip(together[::2], together[1::2], strict=True))


def test_the_starter_speaks_from_a_clip_that_it_has_never_heard_with_no_transcript(engine):
    speech = engine.speak(SENTENCES[2], ref_audio=DATA / "clip.wav", seed=1)
    assert speech.finish_reason == "stop"
    assert pitch(speech) > 155


def test_full_attention_keeps_the_tokens(engine):
    whole, chunked = (engine.speak(SENTENCES[3], seed=1, full_attention=full) for full in (True, False))
    assert whole.tokens == chunked.tokens
    assert len(whole.samples) == len(chunked.samples)
    assert error(whole.samples, chunked.samples) > 1e-3


def test_hang_up_break_stops_the_work_within_a_step(engine, monkeypatch):
    loop = loop_of(engine)
    turns = record_calls(monkeypatch, loop, "_run_lm")
    for _ in range(50):
        for _chunk in engine.stream(LONG):
            break
        before = len(turns)
        wait_until(lambda: is_idle(loop))
        assert len(turns) <= before + 1


def test_hang_up_a_cancelled_task_or_an_async_break_frees_the_work(engine):
    async def main():
        async for _ in engine.astream(LONG):
            break
        await asyncio.to_thread(wait_until, lambda: is_idle(loop))
        task = asyncio.create_task(engine.aspeak(LONG))
        await asyncio.to_thread(wait_until, lambda: not is_idle(loop))
        (request,) = loop.requests.values()
        task.cancel()
        await asyncio.to_thread(wait_until, lambda: is_idle(loop))
        assert not any(chunk.finish_reason for chunk in request.audio._items)

    loop = loop_of(engine)
    asyncio.run(main())


def test_a_reader_that_stalls_holds_up_only_its_own_stream(engine, monkeypatch):
    monkeypatch.setattr("cosyserve.engine.delivery.MAX_UNREAD", 48000)
    text, loop = " ".join(SENTENCES[:4]), loop_of(engine)
    stalled = engine.stream(text, seed=1)
    first = next(stalled)
    wait_until(lambda: is_paused(loop))
    whole = engine.speak(text, seed=1)
    wait_until(lambda: len(loop.requests) == 1)  # the loop drops a request just after its reader has the end
    (request,) = loop.requests.values()
    assert request.audio._unread <= 48000 + 26000
    assert join([first, *stalled]).tokens == whole.tokens


@pytest.mark.parametrize("text", [".", "。。。", "❤️", " \n"])
def test_nothing_to_say_is_a_short_silence(engine, text):
    speech = engine.speak(text)
    assert (len(speech.samples), speech.samples.any(), speech.tokens) == (4800, False, [])


def test_nothing_to_say_but_one_word_says_it(engine):
    assert engine.speak('."Hi"').samples.std() > 0.01


def test_voice_aliases_come_from_the_flag(capsys):
    add_engine_flags(parser := argparse.ArgumentParser())
    with Engine(**engine_arguments(parser.parse_args(["--voice-alias=alloy=john", "--voice-alias=b=john"]))) as engine:
        assert engine.get_voice("alloy").name == engine.get_voice("b").name == "john"
    with pytest.raises(SystemExit):
        parser.parse_args(["--voice-alias", "alloy"])
    assert "NAME=VOICE, such as" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "param"),
    [
        ({"text": ""}, "text"),
        ({"text": b"Hi"}, "text"),
        ({"text": "Hi \ud800"}, "text"),
        ({"text": "a" * 200_001}, "text"),
        ({"text": "Hi", "voice": "nobody"}, "voice"),
        ({"text": "Hi", "top_p": 2}, "top_p"),
        ({"text": 7}, "text"),
        ({"text": iter(["Hi"]), "language": "!"}, "language"),
        ({"text": "Hi", "language": "!"}, "language"),
        ({"text": "Hi", "normalize": "no"}, "normalize"),
        ({"text": "Hi", "text_mode": "word"}, "text_mode"),
        ({"text": "Hi", "speed": 0}, "speed"),
        ({"text": "Hi", "sample_rate": 100}, "sample_rate"),
        ({"text": "Hi", "instructions": " " * 4097}, "instructions"),
        ({"text": "Hi", "ref_text": "So."}, "ref_text"),
        ({"text": "Hi", "ref_audio": DATA / "clip.wav", "ref_text": "a" * 2001}, "ref_text"),
        ({"text": "Hi", "ref_audio": DATA / "missing.wav"}, "ref_audio"),
        ({"text": "Hi", "ref_audio": 7}, "ref_audio"),
    ],
)
def test_bad_input_raises_before_any_read(engine, arguments, param):
    with pytest.raises(InvalidRequestError) as caught:
        engine.stream(**arguments)
    assert caught.value.param == param


def test_a_misspelled_option_is_not_ignored(engine):
    with pytest.raises(TypeError, match="temprature"):
        engine.speak("Hi", temprature=0)


def test_closing_fails_what_is_under_way_and_ends_the_thread():
    threads = threading.active_count()
    with Engine(device="cpu") as engine:
        stream = engine.stream(LONG)
        next(stream)
        cache = weakref.ref(loop_of(engine).lm.cache)
    assert not engine.running
    assert cache() is None, "its memory is freed"
    for attempt in (lambda: list(stream), lambda: engine.speak("Hi")):
        with pytest.raises(EngineClosedError):
            attempt()
    wait_until(lambda: threading.active_count() <= threads)


def test_a_stream_keeps_its_engine_alive_and_a_dropped_engine_stops():
    engine = Engine(device="cpu")
    stream, worker = engine.stream("Hello there."), engine.lifecycle.worker
    del engine
    gc.collect()
    assert list(stream)[-1].finish_reason == "stop"
    gc.collect()
    assert worker.stopped


@pytest.mark.parametrize(
    "options",
    [
        {"cache_gb": 0.001},
        {"cache_gb": -1},
        {"cache_gb": 1e6},
        {"flow_steps": 0},
        {"guided_steps": -1},
        {"guidance_every": 0},
        {"guidance_every": None},
    ],
)
def test_bad_settings_are_named(options):
    with pytest.raises(cosyserve.ConfigurationError, match=next(iter(options)).replace("_", ".")):
        Engine(**options)


def test_the_engine_and_the_benchmark_import_on_a_bare_box():
    absent = [
        "fastapi",
        "uvicorn",
        "pydantic",
        "anyio",
        "av",
        "onnxruntime",
        "huggingface_hub",
        "transformers",
        "triton",
    ]
    code = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
import cosyserve, cosyserve.cli.main
assert "torch" not in sys.modules
from cosyserve import *
import cosyserve.bench.local
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.voices.library import VoiceLibrary
print(len(VoiceLibrary(open_checkpoint("seeded")).get("alloy").prompt.tokens))
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "87\n"
