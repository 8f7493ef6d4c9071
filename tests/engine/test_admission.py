"""Every kind of request takes a place before any work, and a cancel frees it. Through Engine and through Replicas."""

import asyncio
import contextlib
import threading

import pytest

from cosyserve import Engine, EngineUnavailableError, GenerationError, InvalidRequestError, OverloadedError
from cosyserve.options import EngineOptions
from cosyserve.voices import condition
from cosyserve.voices.enrol import Enroller
from tests.clips import file_of, speech
from tests.in_process import one_replica
from tests.support import LONG, record_calls, wait_until

PLACES = 4
OPTIONS = EngineOptions(device="cpu", dtype="float32", max_queue=PLACES)


@pytest.fixture(scope="module")
def alone():
    with Engine(**vars(OPTIONS)) as engine:
        engine.speak("Hi.")  # which enrols the default voice
        yield engine


@pytest.fixture(scope="module")
def replicas():
    with one_replica(OPTIONS) as engine:
        yield engine


@pytest.fixture(params=["alone", "replicas"])
def served(request):
    engine = request.getfixturevalue(request.param)
    voices = engine.list_voices()
    yield engine
    wait_until(lambda: counts(engine) == (0, 0))
    assert engine.list_voices() == voices


class Gate:
    """Holds the `nth` call of owner.name, and the later ones, until it is opened."""

    def __init__(self, monkeypatch, owner, name, nth=1):
        self.open = threading.Event()
        self.calls = record_calls(monkeypatch, owner, name, lambda *_: None)
        counted = getattr(owner, name)

        def held(*args):
            result = counted(*args)
            assert len(self.calls) < nth or self.open.wait(60)
            return result

        monkeypatch.setattr(owner, name, held)


def counts(engine):
    (stats,) = engine.stats()
    return stats.requests, stats.queued


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


def clip(number):
    return file_of(speech()[: 60000 + number])


async def first_chunk(chunks):
    async with contextlib.aclosing(chunks):
        return await anext(chunks)


async def silent():
    await asyncio.Event().wait()
    yield "never"


KINDS = {
    "enrolment": lambda engine, data: engine.aadd_voice(f"Voice {len(data)}", data),
    "ref_audio": lambda engine, data: first_chunk(engine.astream("Hi.", ref_audio=data)),
    "conversion": lambda engine, data: first_chunk(engine.astream_convert(data)),
    "streamed text": lambda engine, _: first_chunk(engine.astream(silent())),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_flood_is_refused_before_any_work_and_a_hang_up_frees_those_that_wait(served, monkeypatch, kind):
    networks, decoded = Gate(monkeypatch, Enroller, "_run"), record_calls(monkeypatch, condition, "decode")
    clips, refused, has_clip = [clip(n) for n in range(60)], served.stats()[0].counters.refused, kind != "streamed text"

    async def flood():
        tasks = [asyncio.create_task(KINDS[kind](served, data)) for data in clips]
        await asyncio.sleep(0)  # each has now had one turn of the event loop
        assert [type(task.exception()) for task in tasks[PLACES:]] == [OverloadedError] * (60 - PLACES)
        await until(lambda: counts(served) == (PLACES, PLACES) and len(networks.calls) == has_clip)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await until(lambda: counts(served)[1] == has_clip)  # a clip in a network can't be stopped

    try:
        asyncio.run(flood())
    finally:
        networks.open.set()
    wait_until(lambda: counts(served) == (0, 0))
    assert len(decoded) == len(networks.calls) == has_clip, "a clip that waits is not decoded, which bounds memory"
    assert served.stats()[0].counters.refused == refused + 60 - PLACES


@pytest.mark.parametrize("networks_run", [0, 1, 2], ids=["decoding", "speech tokenizer", "speaker encoder"])
def test_a_cancelled_enrolment_keeps_its_place_until_it_stops_and_stores_nothing(served, monkeypatch, networks_run):
    runs = record_calls(monkeypatch, Enroller, "_run", lambda *_: None)
    gate = Gate(monkeypatch, *((Enroller, "_run", networks_run) if networks_run else (condition, "decode")))

    async def hang_up():
        with served.admit(speaks=False) as ticket:
            task = asyncio.create_task(served.aadd_voice("Ada", clip(0), ticket=ticket))
            await until(lambda: len(gate.calls) == max(1, networks_run))
            task.cancel()
            await asyncio.wait([task])

    try:
        asyncio.run(hang_up())
        assert counts(served) == (1, 1)
    finally:
        gate.open.set()
    wait_until(lambda: counts(served) == (0, 0))
    assert len(runs) == networks_run
    assert "Ada" not in [voice.name for voice in served.list_voices()]


def test_a_ticket_is_one_place_which_is_free_again_once_its_request_is_spoken(served):
    async def speak():
        async with contextlib.aclosing(served.astream(LONG, ticket=tickets[0])) as chunks:
            await anext(chunks)
            with served.admit(), pytest.raises(OverloadedError):
                tickets[0].release()  # again, which frees nobody else's
                served.admit()
        with pytest.raises(GenerationError, match="given back"):
            await first_chunk(served.astream("Hi.", ticket=tickets[0]))

    with contextlib.ExitStack() as stack:
        tickets = [stack.enter_context(served.admit()) for _ in range(PLACES)]
        assert counts(served) == (PLACES, PLACES)
        asyncio.run(speak())


def test_streams_that_have_begun_and_wait_for_more_text_are_bounded_and_shut_out_no_others(served):
    async def unfinished():
        yield "Hi. And then "
        await asyncio.Event().wait()

    async def leave_open():
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(PLACES):
                chunks = await stack.enter_async_context(contextlib.aclosing(served.astream(unfinished())))
                while not (await anext(chunks)).segments:
                    pass
            await first_chunk(served.astream("Hi."))
            with pytest.raises(OverloadedError, match="wait for more text"):
                await first_chunk(served.astream(unfinished()))
        await until(lambda: counts(served) == (0, 0))
        await first_chunk(served.astream("Hi."))
        await first_chunk(served.astream(unfinished()))

    asyncio.run(leave_open())


def test_bad_input_gives_its_place_back(served):
    calls = (
        lambda: served.aadd_voice("Ada", b"not audio"),
        lambda: first_chunk(served.astream("Hi.", "nobody")),
        lambda: first_chunk(served.astream("Hi.", speed=9)),
        lambda: first_chunk(served.astream_convert(b"not audio")),
    )
    for call in calls * (PLACES + 1):
        with pytest.raises(InvalidRequestError):
            asyncio.run(call())


def test_enrolments_that_wait_hold_up_no_other_request_and_no_shaping(served, monkeypatch):
    networks = Gate(monkeypatch, Enroller, "_run")

    async def speak_beside_them():
        adding = [asyncio.create_task(served.aadd_voice(f"Voice {n}", clip(n))) for n in range(PLACES - 1)]
        await until(lambda: networks.calls)
        chunks = [chunk async for chunk in served.astream("Hi.", speed=2, sample_rate=8000)]
        assert (chunks[-1].finish_reason, chunks[-1].sample_rate) == ("stop", 8000)
        assert not any(task.done() for task in adding)
        networks.open.set()
        return await asyncio.gather(*adding)

    try:
        added = asyncio.run(speak_beside_them())
    finally:
        networks.open.set()
    for voice in added:
        served.remove_voice(voice.id)


def test_while_memory_is_released_speech_is_refused_at_the_door_and_voices_are_still_added(served):
    served.release_memory_occupation(["kv_cache"])
    try:
        with pytest.raises(EngineUnavailableError, match="released"):
            served.admit()
        served.remove_voice(asyncio.run(served.aadd_voice("Ada", clip(0))).id)
    finally:
        served.resume_memory_occupation()


def test_audio_that_is_made_can_be_shaped_and_read_after_a_close():
    async def read_on(engine):
        chunks = engine.astream("This lasts for more than one chunk.", speed=1.5)
        await anext(chunks)
        await until(lambda: not engine.lifecycle.worker.loop.requests)
        engine.close()
        return [chunk async for chunk in chunks]

    assert asyncio.run(read_on(Engine(**vars(OPTIONS))))[-1].finish_reason == "stop"


def test_the_sync_methods_take_a_place_too_and_an_unread_stream_holds_none(alone, monkeypatch):
    unread, decoded = [alone.stream("Hi.") for _ in range(PLACES + 1)], record_calls(monkeypatch, condition, "decode")
    calls = (
        lambda: alone.speak("Hi.", ref_audio=clip(0)),
        lambda: alone.stream("Hi.", ref_audio=clip(0)),
        lambda: alone.convert(clip(0)),
        lambda: alone.add_voice("Ada", clip(0)),
        lambda: next(unread[0]),
    )
    with contextlib.ExitStack() as stack:
        for _ in range(PLACES):
            stack.enter_context(alone.admit())
        for call in calls:
            with pytest.raises(OverloadedError):
                call()
    assert not decoded
    assert list(unread[1])[-1].finish_reason == "stop"


def test_a_limit_on_waiting_refuses_a_burst_but_no_lone_request_and_no_enrolment():
    with Engine(device="cpu", dtype="float32", max_wait=1e-6) as engine, contextlib.ExitStack() as stack:
        engine.speak(LONG[:200])
        with pytest.raises(OverloadedError, match="would wait about") as refusal:
            for _ in range(100):
                stack.enter_context(engine.admit())
        assert refusal.value.retry_after >= 1
        assert engine.stats()[0].counters.refused == 1
        stack.enter_context(engine.admit(speaks=False))
        stack.close()
        assert engine.speak("Hi.").finish_reason == "stop"
