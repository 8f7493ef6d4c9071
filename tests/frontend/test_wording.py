"""Which written words a segment has, where they stand in the caller's text, and which ids spell them."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cosyserve.frontend.frontend import Frontend
from cosyserve.text.tags import count_letters
from cosyserve.voices.voice import Voice
from tests.text.cases import CASES

MODES = ("whole", "by_sentence", "by_token")
LEXICON = {"WHO": "World Health Organization", "New York": "the Big Apple", "as soon as": "a quickly"}
BITS = [*".,\n#-*_`[]()<>|$&:1。，好は🥛\u200d\u0301", "3.5", "word", "WHO", "km", "[breath]", "<b>", "&amp;", "Ａ"]
BITS += ["<think>", "</think>", "<strong>", "</strong>", "[pause:1s]", "](a)", "\u1112\u1161", *[" "] * 9]
TEXTS = st.lists(st.sampled_from(BITS) | st.sampled_from(list(CASES)), max_size=12).map("".join)


@pytest.fixture(scope="module")
def cut(small, prompt):
    frontend = Frontend(small, lexicon=LEXICON)

    def cut(mode, text, timed=True, **options):
        """A stream comes a character at a time."""
        segmenter = frontend.segmenter(Voice(prompt, "A transcript."), timed=timed, use_transcript=True, **options)
        return list(getattr(segmenter, mode)(text))

    return cut


def words_of(segments):
    return [word for one in segments if not one.awaits_text for word in one.words if word.text and not word.goes_on]


def spellings(segments):
    """Each segment's words with the text of their ids, which here are bytes."""
    rows = []
    for segment in segments:
        rows += [row for row in segment.lm_input if row >= 6761]
        if not segment.awaits_text:
            yield from ((word, rows[segment.lead_ids :][slice(*word.ids)]) for word in segment.words)
            rows = []


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Pay $3.50 by May 2nd (or 12 km).", "Pay|$3.50|by|May|2nd|(or|12|km)."),
        ("<think>It is so</think>It is **so** — see [now](http://x.org/now) now 🥛 [breath]", "It|is|so|see|now|now"),
        ("## Plan\n- one\n- pause[pause:1s]pause", "Plan|one|pause|pause"),
        ("他说：“今天是3月8日，气温-5℃。”用iPhone吧。", "他|说：|“今|天|是|3|月|8|日，|气|温|-5℃。”|用|iPhone|吧。"),
        ("Ask the WHO in New York as soon as you can", "Ask|the|WHO|in|New|York|as|soon|as|you|can"),
        ('<speak>speak <sub alias="a sub">sub</sub> <emphasis>strong</emphasis> s</speak>', "speak|sub|strong|s"),
        ("Code <strong>4417</strong> [breath] 21 [pause:1s] 97 by May <strong>3</strong>", "Code|4417|21|97|by|May|3"),
        ('<think>Hi W</think><speak>Hi <sub alias="Web">W</sub> x</speak>', "Hi|W|x"),
        ("सच।सच", "सच।|सच"),
        ("You are a helpful assistant.<|endofprompt|>You are here", "You|are|here"),
    ],
)
def test_words_are_as_written_and_stand_where_they_were_written(cut, mode, text, expected):
    words = words_of(cut(mode, text))
    assert "|".join(word.text for word in words) == "|".join(text[slice(*word.span)] for word in words) == expected
    visible = max(text.rfind(end) for end in ("</think>", "<|endofprompt|>", "<speak>"))
    assert words[0].span[0] > visible


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        (
            "R&amp;D caf&eacute; ＡＢ he\u200bllo e\u0301te\u0301",
            ["R&amp;D", "caf&eacute;", "ＡＢ", "he\u200bllo", "e\u0301te\u0301"],
        ),
        ("<speak>AT&amp;T caf&#233;</speak>", ["AT&amp;T", "caf&#233;"]),
    ],
)
def test_a_word_that_was_written_in_code_spans_all_of_it(cut, text, spans):
    for mode in MODES:
        assert [text[slice(*word.span)] for word in words_of(cut(mode, text))] == spans


@pytest.mark.parametrize(
    "text", ['x <a href="now">now</a>', "x [y](now) now", '<speak><sub alias="now">now</sub></speak>']
)
def test_a_word_is_not_found_in_markup_that_spells_it_too(cut, text):
    assert words_of(cut("whole", text))[-1].span[0] == text.rindex("now")


@pytest.mark.parametrize("mode", MODES)
def test_a_words_ids_spell_its_reading(cut, small, mode):
    decode = Frontend(small)._tokenizer.decode
    found = spellings(cut(mode, "Pay $3.50 by March 3, 2025. [breath] 你好"))
    assert [(word.text, decode([row - 6761 for row in rows]).strip(" ,.。")) for word, rows in found] == [
        ("Pay", "Pay"),
        ("$3.50", "three dollars fifty cents"),
        ("by", "by"),
        ("March", "March"),
        ("3,", "third"),
        ("2025.", "twenty twenty-five"),
        ("", "[breath]"),
        ("你", "你"),
        ("好", "好"),
    ]


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(TEXTS, st.sampled_from(MODES), st.booleans())
def test_any_text_keeps_its_ids_and_has_its_words_in_order_however_it_is_cut(cut, text, mode, normalize):
    segments = cut(mode, text, normalize=normalize)
    assert [replace(one, words=()) for one in segments] == cut(mode, text, timed=False, normalize=normalize)
    words = words_of(segments)
    assert all(0 <= word.span[0] < word.span[1] <= len(text) for word in words)
    assert all(one.span[0] <= other.span[0] for one, other in itertools.pairwise(words))
    assert all(rows for _, rows in spellings(segments))
    if mode == "whole":
        assert count_letters("".join(word.text for word in words)) <= count_letters(" ".join(s.text for s in segments))
    else:
        assert [word.text for word in words_of(cut(mode, [text], normalize=normalize))] == [word.text for word in words]
