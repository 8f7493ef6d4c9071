"""What the LM is given in each mode, on the small seeded model, and what the starter does of them."""

import asyncio
import re
from dataclasses import replace

import pytest

from cosyserve import InvalidRequestError
from cosyserve.frontend.frontend import Frontend
from cosyserve.frontend.request import Request
from cosyserve.speech import join
from cosyserve.voices.voice import Voice, synthetic_voice
from tests.support import DATA, SYSTEM, error, loop_of, record_calls, run, sampling

MARKER = "<|endofprompt|>"


@pytest.fixture(scope="module")
def frontend(small):
    return Frontend(small)


@pytest.fixture
def voice(prompt):
    return Voice(replace(prompt, tokens=(7, 8)), "So.")


def segments_of(frontend, text, voice, *pages, **options):
    return list(frontend.segmenter(voice, *pages, **options).whole(text))


def spelled(small, ids):
    """The LM's input as text, where the tokenizer is the starter's: ids under 256 are bytes."""
    lm = small.config.lm
    names = {lm.sos: "<sos>", lm.task: "<task>", lm.logits + 259: "<MARKER>"}
    return "".join(names.get(i) or (chr(i - lm.logits) if i >= lm.logits else f"#{i}") for i in ids)


@pytest.mark.parametrize("prefix", ["", SYSTEM + MARKER, MARKER, f"{SYSTEM} {MARKER} ", f"{SYSTEM} "])
def test_marker_a_transcript_gives_the_same_input_with_or_without_the_prefix(small, frontend, voice, prefix):
    (piece,) = segments_of(frontend, "Hi", replace(voice, transcript=prefix + "So."))
    assert spelled(small, piece.lm_input) == f"<sos>{SYSTEM}<MARKER>So.Hi.<task>#7#8"
    assert (piece.min_tokens, piece.max_tokens) == (6, 200)


@pytest.mark.parametrize("normalize", [False, True])
def test_marker_control_markers_in_the_text_stay_text(small, frontend, prompt, normalize):
    text = f"a{MARKER}b<|im_end|>c<|endoftext|><|endofsystem|>."
    pieces = segments_of(frontend, text, Voice(prompt, None), normalize=normalize)
    for piece in pieces:
        assert sum(i >= small.config.lm.logits + 256 for i in piece.lm_input) == 1, "one special id: our marker"
    if not normalize:
        assert [spelled(small, piece.lm_input) for piece in pieces] == [f"<sos>{SYSTEM}<MARKER>{text}<task>"]


@pytest.mark.parametrize("mode", ["whole", "by_sentence", "by_token"])
@pytest.mark.parametrize("normalize", [False, True])
def test_marker_what_upstreams_scripts_put_in_front_of_a_text_is_dropped(frontend, voice, mode, normalize):
    def segments(text):
        return list(getattr(frontend.segmenter(voice, normalize=normalize), mode)(text))

    for start in (SYSTEM + MARKER, f" {SYSTEM} {MARKER}\n", MARKER, "<|en|>", f"{SYSTEM}{MARKER}<|zh|> "):
        assert segments(f"{start}Is 2 > 1?") == segments("Is 2 > 1?")
        assert segments(start) == []
    for text in (SYSTEM, "You are", f"{SYSTEM} Really.", "Hi <|en|> you.", f"Go.{MARKER}On.", "<|xx|>Hi."):
        assert re.findall(r"\w+", " ".join(segment.text for segment in segments(text))) == re.findall(r"\w+", text)


@pytest.mark.parametrize("mode", ["whole", "by_sentence", "by_token"])
@pytest.mark.parametrize("end", ["</strong> now.", ". </strong>", ""])
def test_each_segment_closes_and_opens_its_own_emphasis(small, frontend, prompt, mode, end):
    opening, closing = (
        small.config.lm.logits + frontend._tokenizer.encode(tag)[0] for tag in ("<strong>", "</strong>")
    )
    text = f"Listen well, all of you. <strong>{'Nobody is to leave this room. ' * 5}Stay{end}"
    ids = [i for one in getattr(frontend.segmenter(Voice(prompt, None)), mode)(text) for i in one.lm_input]
    whole = "".join({opening: "{", closing: "}"}.get(i) or spelled(small, [i]) for i in ids)
    segments = re.findall("<MARKER>(.*?)<task>", whole)
    assert len(segments) >= 3
    assert all(re.fullmatch(r"[^{}]*(\{[^{}]*\w[^{}]*\}[^{}]*)?", segment) for segment in segments), segments
    assert re.findall(r"\w+", " ".join(re.findall(r"\{(.*?)\}", whole))) == re.findall(r"\w+", text)[6:37]


@pytest.mark.parametrize("mode", ["whole", "by_sentence", "by_token"])
def test_katakana_is_closed_with_its_own_full_stop(small, frontend, prompt, mode):
    ids = [i for one in getattr(frontend.segmenter(Voice(prompt, None)), mode)("ハイ ソウデス") for i in one.lm_input]
    assert spelled(small, ids).encode("latin-1").decode().endswith("<MARKER>ハイ ソウデス。<task>")


@pytest.mark.parametrize("mode", ["whole", "by_sentence", "by_token"])
@pytest.mark.parametrize(
    ("text", "stop"),
    [
        ("<strong>好</strong>", "。"),
        ("<strong>コーヒー</strong>", "。"),
        ("我们明天见[breath]", "。"),
        ("[j][ǐ]予", "。"),
        ("# 明天[laughter]\n", "。"),
        ("<strong>Yes</strong>", "."),
    ],
)
def test_a_tags_letters_do_not_choose_the_full_stop(small, frontend, prompt, mode, text, stop):
    ids = [i for one in getattr(frontend.segmenter(Voice(prompt, None)), mode)(text) for i in one.lm_input]
    assert spelled(small, ids).endswith(stop.encode().decode("latin-1") + "<task>")


@pytest.mark.parametrize(
    "instructions", ["Say 2 fast.", f"{SYSTEM} Say 2 fast.{MARKER}", f"Say 2 fast.{MARKER}", f" Say 2{MARKER}fast.\n"]
)
def test_marker_instructions_never_supply_it_and_are_not_normalised(small, frontend, voice, instructions):
    (piece,) = segments_of(frontend, "Hi", voice, instructions=instructions)
    assert spelled(small, piece.lm_input) == f"<sos>{SYSTEM} Say 2 fast.<MARKER>Hi.<task>"


@pytest.mark.parametrize(
    ("tokens", "transcript", "ids", "expected"),
    [
        ((7, 8), None, (), "Hi.<task>"),
        ((7, 8), None, tuple(b"Oh."), "Oh.Hi.<task>#7#8"),
        ((), None, (), "Hi.<task>"),
        ((), "So.", (), "Hi.<task>"),
    ],
    ids=["no transcript", "imported ids", "fine-tuned speaker", "a transcript with no speech"],
)
def test_each_kind_of_voice_has_its_layout_and_speaks(small, frontend, loop, tokens, transcript, ids, expected):
    prompt = replace(synthetic_voice(small.config.flow, len(tokens)).prompt, tokens=tokens)
    pieces = segments_of(frontend, "Hi", Voice(prompt, transcript, ids))
    assert spelled(small, pieces[0].lm_input) == f"<sos>{SYSTEM}<MARKER>{expected}"
    (speech,) = run(loop, Request([replace(pieces[0], max_tokens=8)], prompt, sampling()))
    assert len(speech.samples) == 960 * len(speech.tokens) >= 960 * 6


def test_saved_voice_an_instruction_then_none(small, small_engine, monkeypatch):
    monkeypatch.setattr(loop_of(small_engine).scheduler.lm.prefixes, "restore", lambda *_: [])  # feed it all
    steps = record_calls(monkeypatch, loop_of(small_engine).lm, "submit", lambda rows: rows[0])
    before, told, after = (
        small_engine.speak("Hi", seed=1, instructions=i, use_transcript=True) for i in (None, "Whisper.", " ")
    )
    inputs = [spelled(small, row.ids) for row in steps if row.start == 0]
    assert inputs[1] == f"<sos>{SYSTEM} Whisper.<MARKER>Hi.<task>", "after the marker stands only the text"
    assert inputs[0] == inputs[2]
    assert re.fullmatch(rf"<sos>{SYSTEM}<MARKER>A made-up voice.Hi.<task>(#\d+){{87}}", inputs[2])
    assert before.tokens == after.tokens != told.tokens
    assert error(after.samples, before.samples) < 1e-3
    assert small_engine.modes == {"instructions", "token_text"}


def test_long_text_reaches_the_lm_whole_and_under_the_checkpoints_cap(small, frontend, prompt):
    text = " ".join(f"word{i}" for i in range(800))
    pieces = segments_of(frontend, text, Voice(prompt, None), normalize=False)
    segments = [re.search("<MARKER>(.*)<task>", spelled(small, piece.lm_input))[1] for piece in pieces]
    assert max(map(len, segments)) <= 80
    assert " ".join(segment.rstrip(".,") for segment in segments) == text


@pytest.mark.parametrize("sentence", ["The train is late again. ", "It costs **$3.50** now. ", "我们明天再见吧。"])
def test_each_segment_of_a_whole_text_tells_about_how_much_is_still_to_come(frontend, prompt, sentence):
    pieces = segments_of(frontend, sentence * 60, Voice(prompt, None))
    for index in (0, 2, 20):
        assert 0.7 < pieces[index].tokens_after / sum(piece.expected_tokens for piece in pieces[index + 1 :]) < 1.4


def test_a_small_cache_gets_segments_that_fit_it(frontend, prompt):
    pieces = segments_of(frontend, "Some more words. " * 9 + "word " * 50, Voice(prompt, None), 9)
    assert max(piece.expected_tokens for piece in pieces) + len(prompt.tokens) in range(8 * 25 - 35, 9 * 25 + 1)


@pytest.mark.parametrize("option", [{"instructions": "Whisper."}, {"text_mode": "token"}])
def test_a_mode_that_the_starter_lacks_is_refused(engine, option):
    with pytest.raises(InvalidRequestError, match=r"has no mode for.*cosyvoice3") as caught:
        engine.stream("Hi", **option)
    assert (caught.value.param, engine.modes, engine.model) == (*option, frozenset(), "starter")


def test_a_clip_speaks_alike_by_path_by_content_and_stored(engine):
    clip = DATA / "clip.wav"
    info = engine.add_voice("Modes", clip)
    voices = [{"ref_audio": clip}, {"ref_audio": clip.read_bytes(), "voice": "john"}, {"voice": info.id}, {}]
    first, *same, other = (engine.speak("Hello.", seed=1, **voice) for voice in voices)
    assert all(error(speech.samples, first.samples) < 1e-3 for speech in same)
    assert error(other.samples, first.samples) > 0.1
    assert engine.get_voice("modes") == info in engine.list_voices()
    engine.remove_voice(info.id)
    assert info not in engine.list_voices()


def test_conversion_sends_the_clips_tokens_to_the_flow_and_runs_no_lm(engine, monkeypatch):
    async def streamed():
        return join([chunk async for chunk in engine.astream_convert(DATA / "clip.wav", "john")])

    steps = record_calls(monkeypatch, loop_of(engine).lm, "submit")
    monkeypatch.setattr(
        engine.lifecycle, "limits", replace(engine.lifecycle.limits, flow_pages=6)
    )  # so that the clip is cut to fit
    speech = engine.convert(DATA / "clip.wav", "john")
    pieces = engine.frontend.voices.tokens_of((DATA / "clip.wav").read_bytes())
    assert speech.tokens == [token for piece in pieces for token in piece]
    assert (len(speech.samples), speech.finish_reason) == (960 * len(speech.tokens), "stop")
    assert error(asyncio.run(streamed()).samples, speech.samples) < 1e-2
    assert not steps
