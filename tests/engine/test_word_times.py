"""Word times, marks and faults, as a caller gets them."""

import itertools
import json
import logging
import pickle

import numpy as np
import pytest

from cosyserve import InvalidRequestError, Speech
from cosyserve.engine import segment
from cosyserve.engine.heads import HeadFinder
from cosyserve.engine.segment import ActiveSegment
from cosyserve.speech import join
from cosyserve.timing.faults import find_faults
from tests.serving import events, served, websocket
from tests.support import is_idle, loop_of, record_calls, wait_until

TEXT = "Our neighbours paid $3.50 for an old boat."
LAST_OF_A_WORD = 8  # the starter's tokens say so themselves: modulo 16, this is the one that ends a word or a stop


@pytest.fixture(scope="module")
def timed(engine):
    return engine.speak(TEXT, seed=1, timestamps=True)


@pytest.fixture
def counters(engine):
    return loop_of(engine).scheduler.counters


def times(items):
    return np.array([(item.start, item.end) for item in items])


def assert_in_order(speech):
    edges = [0, *times(speech.words).ravel(), speech.duration + 1e-6]
    assert edges == sorted(edges)


def assert_on_time(chunks):
    """No word comes after the chunk that ends it."""
    before = itertools.accumulate((chunk.duration for chunk in chunks), initial=0)
    assert all(word.end > start for chunk, start in zip(chunks, before, strict=False) for word in chunk.words)


def test_words_end_where_the_starter_s_tokens_say_that_they_do(engine, timed):
    assert [word.text for word in timed.words] == [TEXT[w.text_start : w.text_end] for w in timed.words] == TEXT.split()
    ends = [(at + 1) / 25 for at, token in enumerate(timed.tokens) if token % 16 == LAST_OF_A_WORD and token > 16]
    assert times(timed.words)[:, 1] == pytest.approx(np.array(ends)[[0, 1, 2, 6, 7, 8, 9, 11]], abs=0.041)
    assert not (timed.faults or any(word.estimated for word in timed.words))
    plain = engine.speak(TEXT, seed=1)
    assert (plain.tokens, plain.words) == (timed.tokens, [])


def test_a_stream_of_streamed_text_has_the_same_words_each_in_time(engine, timed):
    chunks = list(engine.stream(iter(TEXT), seed=1, timestamps=True))
    assert join(chunks).words == timed.words
    assert chunks[0].words
    assert_on_time(chunks)


def test_times_follow_the_speed_the_rate_and_a_pause(engine, timed):
    ssml = f'<speak><break time="1s"/><prosody rate="80%">{TEXT}</prosody></speak>'
    chunks = list(engine.stream(ssml, seed=1, speed=2, sample_rate=8000, timestamps=True))
    assert times(join(chunks).words) == pytest.approx(1 + (times(timed.words) - timed.words[0].start) / 1.6, abs=1e-3)
    assert_on_time(chunks)


def test_marks_are_at_their_word_or_their_place_in_a_pause(engine):
    a, b, c, d, e = (f'<mark name="{name}"/>' for name in "abcde")
    pause = '<break time="1s"/>'
    speech = engine.speak(f"<speak>Yes, {a}sir.{b}{pause}{c}{pause}{d}No.{e}</speak>", seed=1, timestamps=True)
    _, sir, no = speech.words
    assert [mark.name for mark in speech.marks] == list("abcde")
    assert [mark.time for mark in speech.marks] == pytest.approx([sir.start, sir.end, sir.end + 1, no.start, no.end])
    assert no.start == pytest.approx(sir.end + 2)
    assert engine.speak(f"<speak>{a}</speak>", timestamps=True).marks[0].time == 0


@pytest.mark.heavy
def test_a_word_that_fills_two_segments_comes_once(engine):
    speech = engine.speak("Code " + "7" * 26, seed=1, timestamps=True)
    first, second = speech.segments
    assert [word.text for word in speech.words] == ["Code", "7" * 26]
    assert speech.words[1].start < first.end <= second.start < speech.words[1].end


def test_joined_speeches_carry_their_words_along_and_a_plot_shows_them(timed):
    both = timed + timed
    assert times(both.words[8:]) == pytest.approx(times(timed.words) + timed.duration)
    pyplot = pytest.importorskip("matplotlib.pyplot")
    (top,) = (figure := timed.plot()).axes[0].child_axes
    assert [label.get_text() for label in top.get_xticklabels()] == TEXT.split()
    assert top.get_xticks() == pytest.approx(times(timed.words).mean(1))
    pyplot.close(figure)


def test_chunks_join_with_other_speeches_in_any_order(engine, timed):
    chunks = list(engine.stream(TEXT, seed=1, timestamps=True))
    assert times(sum(chunks, timed).words) == pytest.approx(times((timed + timed).words))
    interrupted = chunks[0] + timed
    assert times(interrupted.words[-8:]) == pytest.approx(times(timed.words) + chunks[0].duration)
    assert (interrupted.seed, sum(chunks).seed, sum(chunks).words) == (None, 1, timed.words)


def test_a_pickle_from_before_word_times_can_be_joined(timed):
    old = Speech(timed.samples, 24000, [], "stop")
    for name in ("words", "marks", "faults", "offset"):
        del vars(old)[name]
    assert len((pickle.loads(pickle.dumps(old)) + timed).words) == 8


def test_the_heads_are_found_once_and_again_for_other_weights_or_a_damaged_file(engine, timed, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    searches = record_calls(monkeypatch, HeadFinder, "_search")

    def find(stamp):
        return HeadFinder(engine.frontend.checkpoint, stamp).heads(engine.frontend, engine.lifecycle.worker)

    assert find((1, 1)) == find((1, 1)) == engine.lifecycle.heads()
    assert len(searches) == 1
    (file,) = tmp_path.rglob("*.json")
    file.write_text('{"heads": [[99, 0]]}')
    assert find((1, 1)) == engine.lifecycle.heads()
    monkeypatch.setattr(HeadFinder, "_search", lambda *_: ())
    assert find((1, 2)) == ()


def test_with_no_head_that_follows_the_text_words_are_estimated(small_engine, monkeypatch, caplog):
    monkeypatch.setattr("cosyserve.engine.heads.MOST_TOKENS", 20)
    with caplog.at_level(logging.WARNING):
        speech = small_engine.speak("你好，a world", seed=1, fixed_tokens=30, timestamps=True)
    assert "word times are estimated" in caplog.text
    assert [(word.text, word.estimated) for word in speech.words] == [(t, True) for t in ("你", "好，", "a", "world")]
    assert list(np.diff(times(speech.words)).ravel().argsort()) == [2, 0, 3, 1]
    assert_in_order(speech)


@pytest.mark.parametrize("heads", [(), ((0, 0),)], ids=["estimated", "watched"])
def test_token_mode_has_words_too(small_engine, monkeypatch, heads):
    monkeypatch.setattr(small_engine.lifecycle, "heads", lambda: heads)
    monkeypatch.setattr("cosyserve.models.config.SpeechRules.length_bounds", lambda _, ids: (ids, 4 * ids))
    chunks = list(small_engine.stream(iter("Pay $3 now"), text_mode="token", seed=1, timestamps=True))
    assert [(word.text, word.text_start) for word in join(chunks).words] == [("Pay", 0), ("$3", 4), ("now", 7)]
    assert_in_order(join(chunks))
    assert_on_time(chunks)


def force(monkeypatch, tokens, attempts=1):
    """The LM says these tokens at its first attempts."""
    accept = ActiveSegment.accept

    def forced(segment, token):
        stop, at = segment.config.lm.speech_vocabulary, len(segment.sampled)
        return accept(segment, [*tokens, stop][at] if segment.attempt < attempts and not segment.index else token)

    monkeypatch.setattr(ActiveSegment, "accept", forced)


def attend_as_if_meant(monkeypatch, engine, change):
    """Gives forced tokens the attention that they had in a clean take. The starter's often won't go back with them."""
    clean = record_calls(monkeypatch, segment, "find_faults", lambda _, __, attention, ___: list(attention))
    engine.speak(TEXT, seed=1, timestamps=True)
    changed = np.array(change(clean[0]))
    monkeypatch.setattr(segment, "find_faults", lambda words, at, _, cut_off: find_faults(words, at, changed, cut_off))


@pytest.mark.parametrize(
    ("kind", "counter", "word", "change"),
    [
        ("skipped", "skips", "an old boat.", lambda tokens, at: tokens[: at[5]]),
        ("repeated", "repeats", "neighbours paid $3.50", lambda tokens, at: tokens[: at[4]] + tokens[at[1] :]),
        ("run_on", "run_ons", "boat.", lambda tokens, at: tokens + tokens[at[7] :] * 3),
    ],
)
def test_faults_are_reported_and_counted(engine, timed, counters, monkeypatch, kind, counter, word, change):
    at = [round(25 * word.start) for word in timed.words]
    if kind == "repeated":
        attend_as_if_meant(monkeypatch, engine, lambda rows: change(rows, at))
    force(monkeypatch, change(timed.tokens, at))
    before, speech = getattr(counters, counter), engine.speak(TEXT, seed=1, timestamps=True)
    assert {fault.kind for fault in speech.faults} == {kind}
    assert all(word in fault.text == TEXT[fault.text_start : fault.text_end] for fault in speech.faults)
    assert getattr(counters, counter) == before + len(speech.faults)
    assert [word.text for word in speech.words] == TEXT.split()


def test_what_the_model_can_t_speak_is_no_fault_and_isn_t_made_again(engine, counters):
    before, my = counters.remakes, '<phoneme alphabet="cmu" ph="M AY0 N UW1 T">minute</phoneme>'
    speech = engine.speak(f"<speak>Yes 世界 it {my} is.</speak>", seed=1, remakes=2)
    assert (speech.faults, counters.remakes, speech.skipped) == ([], before, ["世界", "[M][AY0][N][UW1][T]"])
    assert [word.text for word in speech.words] == ["Yes", "世", "界", "it", "minute", "is."]


@pytest.mark.parametrize(
    ("bad", "live", "kinds"),
    [(1, True, []), pytest.param(2, False, [], marks=pytest.mark.heavy), (3, False, ["skipped"])],
)
def test_a_faulty_segment_is_made_again_before_any_of_it_is_heard(engine, counters, monkeypatch, bad, live, kinds):
    text = "We sold the boat at the end of May.\n\nYes."
    good, before = engine.speak(text, seed=1), counters.remakes
    force(monkeypatch, good.tokens[:30], bad)
    draws = record_calls(monkeypatch, loop_of(engine).lm, "submit", lambda rows: [row.draw[0] for row in rows])
    speech = join(list(engine.stream(text, seed=1, remakes=2, live=live)))
    assert ([fault.kind for fault in speech.faults], counters.remakes - before) == (kinds, min(bad, 2))
    assert [word.text for word in speech.words] == text.split()
    assert len(speech.samples) == 960 * len(speech.tokens)
    assert speech.tokens[-10:] == good.tokens[-10:]
    first_keys = [draw[-1] for step in draws for draw in step if draw[1] == 0]
    assert len(set(first_keys)) == 2 + min(bad, 2), "each attempt draws anew"
    wait_until(lambda: is_idle(loop_of(engine)))


@pytest.mark.parametrize("options", [{"timestamps": 1}, {"remakes": 6}, {"remakes": True}, {"remakes": 1.0}])
def test_a_bad_value_is_refused_and_a_rollout_has_neither_option(engine, options):
    for call in (engine.speak, engine.rollout):
        with pytest.raises(InvalidRequestError) as raised:
            call("Hi.", **options)
        assert [raised.value.param] == list(options)


def test_token_mode_can_t_wait_for_remakes(small_engine):
    with pytest.raises(InvalidRequestError, match="text_mode can't be token"):
        small_engine.stream("Hi.", text_mode="token", remakes=1)


def test_over_http_they_are_events_ahead_of_their_audio(engine, timed):
    expected, body = [vars(word) for word in timed.words], {"input": TEXT, "seed": 1, "timestamps": True}
    with served(engine) as client:
        refusal = client.post("/v1/audio/speech", json=body)
        assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "timestamps")
        sent = events(client.post("/v1/audio/speech", json=body | {"stream_format": "sse"}).text.splitlines())
        assert [word for event in sent for word in event.get("words", ())] == expected
        assert sent[0]["type"] == "speech.words"
        with websocket(client, "timestamps=true&seed=1") as socket:
            for message in ({"type": "Speak", "text": TEXT}, {"type": "Close"}):
                socket.send(json.dumps(message))
            sent = [json.loads(message) for message in socket if isinstance(message, str)]
        assert [word for message in sent if message["type"] == "Words" for word in message["words"]] == expected
        assert "cosyserve_remakes_total" in client.get("/metrics").text
