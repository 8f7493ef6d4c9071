"""When a segment's LM gets the voice's transcript and speech, where a byte is an id."""

from dataclasses import replace

import pytest

from cosyserve import InvalidRequestError
from cosyserve.frontend.frontend import Frontend
from cosyserve.voices.voice import Voice, synthetic_voice
from tests.frontend.test_modes import spelled
from tests.support import SYSTEM

SAID = {
    "en": "This is how I sound when I read.",
    "zh": "希望你以后能够做得比我好。",
    "de": "Ich habe heute nicht viel Zeit.",
    "ru": "Это мой голос сегодня.",
}
TEXTS = {
    "en": "The train is late again today.",
    "zh": "我用 iPhone 和 MacBook 工作了很久。",
    "de": "Der Zug ist heute wieder spät.",
    "ru": "Поезд сегодня опять опоздал.",
}


@pytest.fixture(scope="module")
def inputs(small):
    """Each segment's input after the marker, with no speech tokens, and whether it had any."""
    frontend = Frontend(small)

    def of(text, said, mode="whole", tokens=2, imported=False, **how):
        prompt = replace(synthetic_voice(small.config.flow, tokens).prompt, tokens=(7,) * tokens)
        voice = Voice(prompt, None, tuple(said.encode())) if imported else Voice(prompt, said)
        whole = "".join(spelled(small, s.lm_input) for s in getattr(frontend.segmenter(voice, **how), mode)(text))
        found = whole.split(f"<sos>{SYSTEM}<MARKER>")[1:]
        return [(one.replace("#7", "").replace("<task>", "").encode("latin-1").decode(), "#7" in one) for one in found]

    return of


@pytest.mark.parametrize("how", [{}, {"imported": True}, {"mode": "by_sentence"}, {"mode": "by_token"}], ids=str)
@pytest.mark.parametrize("voice", SAID)
def test_only_text_in_the_voices_language_follows_its_transcript(inputs, voice, how):
    for language, text in TEXTS.items():
        if how.get("mode") == "by_token" and {voice, language} == {"en", "de"}:
            continue  # the first word, by which this layout is chosen, doesn't show it
        ((found, has_speech),) = inputs(text, SAID[voice], **how)
        assert found.startswith(SAID[voice]) == has_speech == (language == voice), language


def test_the_language_is_each_segments_own_unless_it_is_given(inputs):
    text = f"{TEXTS['en']}\n\n{TEXTS['zh']}\n\n{TEXTS['en']}"
    assert [has for _, has in inputs(text, SAID["en"])] == [True, False, True]
    assert [has for _, has in inputs(text, SAID["en"], use_transcript=True)] == [True] * 3
    assert [has for _, has in inputs(text, SAID["en"], use_transcript=False)] == [False] * 3
    assert [inputs("Pesto pasta, Zimmer Milano.", SAID["en"], language=code)[0][1] for code in ("en", "it")] == [1, 0]


def test_a_short_segment_is_joined_where_text_is_at_hand_and_else_has_no_transcript(inputs):
    said, rest = SAID["en"], "The train to the coast is late again."
    assert inputs(f"Sure! {rest}", said) == [(f"{said}Sure! {rest}", True)]
    assert inputs(f"{rest} Sorry.", said) == [(f"{said}{rest} Sorry.", True)]
    assert inputs(f"好的。{'我们明天见' * 3}。", SAID["zh"]) == [(f"{SAID['zh']}好的。{'我们明天见' * 3}。", True)]
    apart = [("Sure!", False), (said + rest, True)]
    assert inputs(f"Sure! {rest}", said, "by_sentence") == inputs(f"Sure!\n\n{rest}", said) == apart
    assert inputs("Sure!", said, use_transcript=True) == [(f"{said}Sure!", True)]


def test_short_is_under_half_the_transcript(inputs):
    first, second = "The train to the coast is late.", "It is the snow, they tell us."
    assert len(inputs(f"{first} {second}", SAID["en"])) == 2
    assert inputs(f"{first} {second}", SAID["en"] * 2) == [(f"{SAID['en'] * 2}{first} {second}", True)]


def test_token_mode_leaves_a_transcript_that_it_would_wait_for_out_of_its_first_segment(small, inputs):
    frontend, text = Frontend(small), "The train to the coast is late again today. " * 2
    voice = Voice(synthetic_voice(small.config.flow, 150).prompt, SAID["en"])  # 55 ids go with its speech; it has 32

    def read_before_speech(**how):
        read = []
        next(frontend.segmenter(voice, **how).by_token(read.append(letter) or letter for letter in text))
        return "".join(read)

    assert read_before_speech() == "The train "
    assert read_before_speech(use_transcript=True) == "The train to the coast is "
    assert [has for _, has in inputs(text, SAID["en"], "by_token", tokens=150)] == [False, True]


@pytest.mark.parametrize("option", ["use_transcript", "normalize"])
def test_a_switch_must_be_true_or_false(engine, option):
    with pytest.raises(InvalidRequestError, match="must be true or false, not 'no'") as caught:
        engine.speak("Hi.", **{option: "no"})
    assert caught.value.param == option


def test_a_take_follows_the_same_rule_and_tells_its_input(small_engine):
    def prompt_tokens(text, **how):
        return len(small_engine.rollout(text, audio=False, fixed_tokens=1, **how)[0].prompt_tokens)

    assert (prompt_tokens(TEXTS["en"]), prompt_tokens(TEXTS["zh"]), prompt_tokens("Hi.")) == (87, 0, 0)
    assert prompt_tokens("Hi.", use_transcript=True) == 87
