"""Long text and text that is streamed in, through the public Engine with the starter."""

import asyncio
import itertools
import queue
import signal
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cosyserve import InvalidRequestError
from cosyserve.speech import join
from tests.support import LONG, SENTENCES, all_returned, error, is_idle, is_paused, loop_of, record_calls, wait_until

PARAGRAPHS = "It is cold.\n\nNo.\n\nWe stay."


def settled(engine):
    wait_until(lambda: is_idle(loop_of(engine)) and "cosyserve-text" not in {t.name for t in threading.enumerate()})


async def fragments(*items):
    for item in items:
        await asyncio.sleep(0)
        if isinstance(item, BaseException):
            raise item
        yield item


async def gathered(chunks):
    return join([chunk async for chunk in chunks])


def test_a_whole_file_batches_its_segments_and_equals_the_stream(engine, monkeypatch):
    loop = loop_of(engine)
    batches = [record_calls(monkeypatch, runner, "submit", len) for runner in (loop.lm, loop.wave)]
    live = join(list(engine.stream(PARAGRAPHS, seed=1)))
    assert max(batches[0]) == max(batches[1]) == 1
    for whole in (engine.speak(PARAGRAPHS, seed=1), join(list(engine.stream(PARAGRAPHS, seed=1, live=False)))):
        assert (whole.tokens, whole.segments) == (live.tokens, live.segments)
        assert error(whole.samples, live.samples) < 1e-2
    assert min(max(batches[0]), max(batches[1])) > 1
    assert len(live.samples) == 960 * len(live.tokens)
    assert [segment.text for segment in live.segments] == PARAGRAPHS.split("\n\n")
    assert (live.segments[0].start, live.segments[-1].end) == (0, live.duration)
    for before, after in itertools.pairwise(live.segments):
        assert after.start > before.end + 0.2
        assert not live.samples[round(24000 * before.end) : round(24000 * after.start)].any()


def test_first_audio_and_a_stalled_reader_need_only_the_start_of_a_long_text(engine, monkeypatch):
    monkeypatch.setattr("cosyserve.engine.delivery.MAX_UNREAD", 24000)
    loop = loop_of(engine)
    encoded = record_calls(monkeypatch, engine.frontend._tokenizer, "encode", len)
    stream = engine.stream(LONG * 60)
    next(stream)
    wait_until(lambda: is_paused(loop))
    assert len(loop.segments) <= 3
    assert sum(encoded) < 20_000
    stream.close()
    settled(engine)


@pytest.mark.parametrize(("speed", "rate"), [(0.5, 24000), (2, 8000)])
def test_speed_and_rate_shape_the_audio_its_timings_and_its_deadlines(engine, monkeypatch, speed, rate):
    text = "Hello.\n\nGo."
    base = engine.speak(text, seed=1)
    played = record_calls(monkeypatch, loop_of(engine).scheduler, "finish_wave", lambda _, seconds: seconds)
    speech = join(list(engine.stream(text, seed=1, speed=speed, sample_rate=rate)))
    settled(engine)
    assert (speech.sample_rate, speech.tokens) == (rate, base.tokens)
    for seconds in (speech.duration, speech.segments[-1].end, sum(played)):
        assert seconds == pytest.approx(base.duration / speed, abs=0.01)
    assert len(asyncio.run(engine.aspeak(text, seed=1, speed=speed, sample_rate=rate)).samples) == len(speech.samples)


def test_streamed_text_gives_the_words_of_the_joined_string(engine, monkeypatch):
    pieces = ["Pay $1", "2.", "50. ", "Go"]
    inputs = record_calls(monkeypatch, loop_of(engine), "supply", lambda _, segment: segment and segment.lm_input)
    streams = [engine.stream(text, seed=1) for text in (pieces, fragments(*pieces))]
    speeches = [join(list(stream)) for stream in streams]
    speeches.append(asyncio.run(gathered(engine.astream(fragments(*"".join(pieces)), seed=1))))
    assert all(speech.tokens == speeches[0].tokens and speech.finish_reason == "stop" for speech in speeches)
    logits = engine.frontend.checkpoint.config.lm.logits
    said = [bytes(i - logits for i in ids if i >= logits).decode() for ids in inputs if ids]
    assert " ".join(said) == " ".join(["Pay twelve dollars fifty cents. Go."] * 3)


def test_a_sentence_is_spoken_before_the_next_is_written_and_waiting_holds_nothing(engine):
    text, loop = queue.SimpleQueue(), loop_of(engine)
    text.put("Good morning to you. And then ")
    stream = engine.stream(iter(text.get, None))
    assert next(chunk for chunk in stream if chunk.segments).finish_reason is None
    wait_until(lambda: all_returned(loop.scheduler))
    text.put(None)
    rest = join(list(stream))
    assert ([segment.text for segment in rest.segments], rest.finish_reason) == (["And then"], "stop")


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_an_endless_iterator_is_read_only_as_needed(engine, monkeypatch, kind):
    monkeypatch.setattr("cosyserve.engine.delivery.MAX_UNREAD", 24000)
    pulled, closed, loop = [], [], loop_of(engine)
    sentences = (pulled.append(1) or f"{SENTENCES[0]} " for _ in itertools.count())

    async def endless():
        try:
            for sentence in sentences:
                yield sentence
        finally:
            closed.append(True)

    async def main():
        stream = engine.astream(sentences if kind == "sync" else endless())
        await anext(stream)
        await asyncio.to_thread(wait_until, lambda: is_paused(loop))
        await stream.aclose()

    asyncio.run(main())
    settled(engine)
    assert len(pulled) < 12
    assert bool(closed) == (kind == "async")


def test_hang_up_while_the_iterator_is_silent_or_wordless(engine):
    async def main(text):
        task = asyncio.create_task(gathered(engine.astream(text)))
        await asyncio.to_thread(wait_until, lambda: reading.is_set() and loop_of(engine).requests)
        task.cancel()
        await asyncio.wait([task])
        assert asyncio.all_tasks() == {asyncio.current_task()}

    async def silent():
        reading.set()
        await asyncio.Event().wait()
        yield "never"

    reading = threading.Event()
    for text in (silent(), itertools.repeat("")):
        asyncio.run(main(text))
        settled(engine)


@pytest.mark.parametrize("raised", [KeyError("the LLM went away"), SystemExit(3)])
def test_the_iterators_exception_reaches_the_caller(engine, raised):
    def broken():
        yield "Hello there. And"
        raise raised

    async def read():
        with pytest.raises(type(raised)) as caught:
            await gathered(engine.astream(fragments("Hello there. And", raised)))
        return caught.value

    with pytest.raises(type(raised)) as caught:
        list(engine.stream(broken()))
    assert caught.value is asyncio.run(read()) is raised
    settled(engine)


@pytest.mark.parametrize("fragment", [b"Hi", None, "\ud800", "a" * 200_001], ids=["bytes", "None", "surrogate", "long"])
def test_a_bad_fragment_is_named(engine, fragment):
    with pytest.raises(InvalidRequestError, match="A fragment of the text"):
        list(engine.stream(["Hi ", fragment]))


@pytest.mark.parametrize("text", [[], [""], [" ", ".", "❤️"]])
def test_nothing_to_say_an_iterator_with_no_words_is_a_short_silence(engine, text):
    (chunk,) = engine.stream(iter(text), sample_rate=8000)
    assert (len(chunk.samples), chunk.samples.any(), chunk.finish_reason) == (1600, False, "stop")


def test_the_sync_api_works_inside_a_running_event_loop(engine, caplog):
    async def cell():
        return engine.speak("Hi.", seed=1), *(join(list(engine.stream(t, seed=1))) for t in (["Hi."], fragments("Hi.")))

    first, *others = asyncio.run(cell())
    assert all(speech.tokens == first.tokens for speech in others)
    assert "use astream()" in caplog.text


def test_an_interrupt_cancels_the_request_and_leaves_the_engine_usable(engine, monkeypatch):
    def interrupt(_):
        if len(steps) == 3:
            signal.pthread_kill(caller, signal.SIGINT)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread is interrupted")
    caller, previous = threading.get_ident(), signal.signal(signal.SIGINT, signal.default_int_handler)
    steps = record_calls(monkeypatch, loop_of(engine), "_run_lm", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt) as kept:  # as a notebook keeps the traceback, and its frames
            engine.speak(LONG * 60)
    finally:
        signal.signal(signal.SIGINT, previous)
    settled(engine)
    assert kept.tb and len(steps) < 1000
    assert engine.speak("Hi.").finish_reason == "stop"


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.text(st.characters() | st.sampled_from("a1 .$[<|\n\ud800你"), max_size=6), st.booleans())
def test_any_string_gives_audio_or_a_typed_error(engine, text, streamed):
    if (not text and not streamed) or any("\ud800" <= character <= "\udfff" for character in text):
        with pytest.raises(InvalidRequestError):
            list(engine.stream(iter(text) if streamed else text))
    else:
        speech = join(list(engine.stream(iter(text) if streamed else text, seed=0)))
        assert len(speech.samples) and np.abs(speech.samples).max() <= 1
