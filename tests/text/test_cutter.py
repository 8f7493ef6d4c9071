"""Lines from whole text and from streamed text, and their subtitles."""

import itertools
import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Regex, pre_tokenizers

from cosyserve import InvalidRequestError
from cosyserve.speech import SpokenSegment, SpokenWord
from cosyserve.text.cutter import SegmentText, cut_text
from cosyserve.text.normalize import Normalizer, normalize
from cosyserve.text.streamed import StreamCutter, WordWriter
from cosyserve.text.subtitles import Subtitles
from cosyserve.text.tokenizer import _PIECES
from tests.text.cases import CASES

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)
BITS = [*".,\n\r#-*_`[]()<>|$%:/1。，好年は🥛\u200d", "20", "3.5", "word", "May", "Dr.", "km", "```", "[breath]"]
BITS += ["<think>", "</think>", "<p ", 'a="', "<!--", "-->", "press", "und", "円", "개", "руб"]
TEXTS = st.lists(st.text(max_size=6) | st.sampled_from([*BITS, *[" "] * 9]) | st.sampled_from(list(CASES))).map("".join)


def size(text):
    return len(text.encode())


def letters(text):
    return [c for c in unicodedata.normalize("NFC", text) if c.isalnum()]


def spoken(text, cap=80, **options):
    return [line.spoken for line in cut_text(text, size, cap, **options)]


def written(writer, fragments):
    return [*map(writer.write, fragments), writer.close()]


@pytest.mark.parametrize(
    "text",
    [
        " ".join(f"word{i}" for i in range(800)),
        "，".join(f"这是第{i}个分句" for i in range(60)),
        "x" * 5000,
        "好" * 500,
    ],
    ids=["800 words", "60 clauses", "one word", "no marks"],
)
def test_long_text_stays_under_the_cap_and_loses_nothing(text):
    segments = spoken(text)
    assert all(size(segment) <= 80 and segment[-1] in ".。" for segment in segments)
    assert letters("".join(segments)) == letters(normalize(text))
    assert len(segments) < size(normalize(text)) / 50, "segments are filled"


@SEEDED
@given(TEXTS, st.booleans())
def test_any_text_gives_lines_with_no_letter_lost_or_repeated(text, normalized):
    segments = spoken(text, 24, normalize=normalized)
    assert all(size(segment) <= 24 for segment in segments)
    assert letters("".join(segments)) == letters(normalize(text) if normalized else text)


@pytest.mark.parametrize("text", ["a\ud800", b"bytes", None])
def test_what_is_not_text_gets_a_typed_error(text):
    with pytest.raises(InvalidRequestError) as caught:
        WordWriter(Normalizer()).write(text)
    assert caught.value.param == "text"


@pytest.mark.parametrize(
    "run", ["9", "1,", "1.", "1-", "a.", "[", "](", "<a b=", "*", "_", "|", "$1 ", "😀", "a@", "\n", " ", "#1"]
)
def test_a_long_run_of_one_mark_keeps_the_words_around_it(run):
    text = " ".join(spoken(f"Before {run * 1500} after"))
    assert re.fullmatch(r"Before.*after\.", text)


@pytest.mark.parametrize(
    ("text", "segments"),
    [
        ("Go. One. Two. Three is far away.", ["Go. One. Two.", "Three is far away."]),
        ("Hello there all. Dr. Lee paid 3.50 now.", ["Hello there all.", "Dr. Lee paid 3.50 now."]),
        ("After the long rain, the river rose fast", ["After the long rain.", "the river rose fast."]),
        ("A title\r\n\r\nThe first\r\nline.", ["A title.", "The first line."]),
        ("abcdefghijklmnopqrstuvwxyz[breath]abc", ["abcdefghijklmnopqrstuvwxyz.", "[breath]abc."]),
        ("Es war kalt am 3. Mai.", ["Es war kalt am 3. Mai."]),
        ("## **4** [x] 🥛", ["## **4** [x] 🥛."]),
    ],
)
def test_cuts_fall_at_the_most_natural_place(text, segments):
    assert spoken(text, 30, normalize=False) == segments


def test_the_first_line_is_short_and_each_has_its_source_and_its_pause():
    text = "When the rain had stopped, we paid **$3** for the ferry. It sank. "
    text += "[sigh] Oh, what a day that was for us.\n\n## Day 2\nDry"
    assert list(cut_text(text, size, 100)) == [
        SegmentText("When the rain had stopped.", "When the rain had stopped,", "clause"),
        SegmentText("we paid three dollars for the ferry. It sank.", "we paid $3 for the ferry. It sank.", "sentence"),
        SegmentText("[sigh] Oh, what a day that was for us.", "Oh, what a day that was for us.", "paragraph"),
        SegmentText("Day two. Dry.", "Day 2 Dry", "none"),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Sure! When the rain had stopped, we paid for the ferry and left.",
            [("Sure! When the rain had stopped,", "clause"), ("we paid for the ferry and left.", "none")],
        ),
        (
            "We waited all day long.\n\nOh. When the rain had stopped, we paid for the ferry and left.",
            [
                ("We waited all day long.", "paragraph"),
                ("Oh. When the rain had stopped,", "clause"),
                ("we paid for the ferry and left.", "none"),
            ],
        ),
        (
            "We paid for the ferry and left the town on the very first calm day",
            [("We paid for the ferry and left the town", "none"), ("on the very first calm day", "none")],
        ),
        (
            "Oh. We paid for the ferry and left the town on the first day.",
            [("Oh.", "sentence"), ("We paid for the ferry and left the town on the first day.", "none")],
        ),
    ],
    ids=["first", "too long together", "a tail", "a whole sentence isn't cut at a word for it"],
)
def test_a_short_line_is_joined_or_the_cut_moves(text, expected):
    assert [(line.source, line.pause_after) for line in cut_text(text, size, 60)] == expected


def test_lines_are_made_as_they_are_asked_for():
    counted = []
    next(cut_text("It costs $5. " * 10_000, lambda text: counted.append(text) or size(text), 80))
    assert len(counted) < 20


def test_an_address_ends_no_sentence():
    lines = written(
        StreamCutter(Normalizer(), size, 200), ["See example.org/help or mail a.b@example.org. Use v2.0.1."]
    )
    assert [line.source for line in itertools.chain(*lines)] == [
        "See example.org/help or mail a.b@example.org.",
        "Use v2.0.1.",
    ]


@pytest.mark.parametrize(("text", "said"), [(".", []), ("。。。", []), ("❤️", []), (" \n", []), ('."Hi"', ['"Hi".'])])
def test_nothing_to_say_gives_no_line(text, said):
    assert spoken(text) == said
    assert letters("".join(written(WordWriter(Normalizer()), text))) == letters("".join(said))


def test_a_number_in_fragments_is_read_whole():
    fragments = ["It costs $1", "2.", "50 today."]
    assert written(WordWriter(Normalizer()), fragments) == ["It costs", "", "", " twelve dollars fifty cents today."]
    line = SegmentText("It costs twelve dollars fifty cents today.", "It costs $12.50 today.", "sentence")
    assert written(StreamCutter(Normalizer(), size, 80), fragments) == [[], [], [], [line]]


def test_streamed_text_is_given_as_soon_as_it_is_safe():
    fragments = ["When the rain had stopped, ", "we left, sadly. ", "It was $5", ". ", "你好。再", "见"]
    lines = written(StreamCutter(Normalizer(), size, 80), fragments)
    assert [[line.spoken for line in some] for some in lines] == [
        *(["When the rain had stopped."], ["we left, sadly."], [], ["It was five dollars."], ["你好。"], [], ["再见。"])
    ]
    assert written(WordWriter(Normalizer()), ["Hel", "lo ", "you. ", "你好吗"]) == [
        "",
        "Hello",
        " you.",
        " 你好",
        "吗。",
    ]


def test_text_goes_on_as_soon_as_a_hidden_element_ends_or_a_bracket_is_no_tag():
    assert written(WordWriter(Normalizer()), ["<think>No. No. ", "</think>Yes we ", "can"]) == [
        "",
        "Yes we",
        "",
        " can.",
    ]
    assert written(WordWriter(Normalizer()), ["If a <b then we all go home now ", "too"])[0].endswith("home now")


def check_fragments_change_nothing(text, normalized=True):
    whole = written(StreamCutter(Normalizer(normalize=normalized), size, 80), [text])
    lines = list(itertools.chain(*written(StreamCutter(Normalizer(normalize=normalized), size, 80), text)))
    assert lines == list(itertools.chain(*whole))
    expected = letters("".join(spoken(text, normalize=normalized)))
    assert letters("".join(line.spoken for line in lines)) == expected
    words = "".join(written(WordWriter(Normalizer(normalize=normalized)), text))
    assert words == "".join(written(WordWriter(Normalizer(normalize=normalized)), [text]))
    assert letters(words) == expected


def test_every_example_a_character_at_a_time_gives_the_words_of_the_joined_string():
    for text in [*CASES, " ".join(CASES), "\n".join(CASES)]:
        check_fragments_change_nothing(text)


@SEEDED
@given(TEXTS, st.booleans())
def test_any_text_a_character_at_a_time_gives_the_words_of_the_joined_string(text, normalized):
    check_fragments_change_nothing(text, normalized)


@SEEDED
@given(TEXTS)
def test_words_are_cut_only_where_no_merge_can_cross(text):
    stretches = written(WordWriter(Normalizer()), text)
    joined = "".join(stretches)
    splits = {end for _, (_, end) in pre_tokenizers.Split(Regex(_PIECES), "isolated").pre_tokenize_str(joined)}
    for cut in itertools.accumulate(map(len, stretches)):
        assert cut == 0 or cut in splits or re.search("[\u3400-\u9fff]", joined[cut - 1 : cut + 1])


def test_subtitles_are_numbered_wrapped_and_escaped():
    srt, vtt = Subtitles("srt"), Subtitles("vtt")
    assert srt.header + srt.add(SpokenSegment("Hi.", 0, 59.9996, 1), []) == "1\n00:00:00,000 --> 00:01:00,000\nHi.\n\n"
    assert srt.add(SpokenSegment("", 60, 61, 1), []) == ""
    clause = "and so the boats went out over the harbor bar, "
    starts = [3600 + at / 10 for at in (*range(10), *range(30, 40))]
    words = [SpokenWord(text, at, at + 0.1, 0, 0) for text, at in zip((clause * 2).split(), starts, strict=True)]
    earlier = SpokenWord("begun-in-the-segment-before", 3599, 3600, 0, 0)
    assert srt.add(SpokenSegment(clause * 2, 3600, 3604, 1), [earlier, *words]) == "".join(
        f"{number}\n01:00:0{start},000 --> 01:00:0{start + 1},000\nand so the boats went out over the harbor\nbar,\n\n"
        for number, start in ((2, 0), (3, 3))
    )
    assert (
        vtt.header + vtt.add(SpokenSegment("a --> <b>", 1.5, 2, 1), []) + vtt.close()
        == "WEBVTT\n\n1\n00:00:01.500 --> 00:00:02.000\na --&gt; &lt;b&gt;\n\n"
    )


def test_a_sentence_that_is_cut_with_no_pause_is_one_cue():
    vtt = Subtitles("vtt")
    parts = [("Day 2", 0, 0.5), ("It is", 1, 2), ("very", 2, 3), ("good.", 3, 4), ("很", 4, 5), ("好", 5, 6)]
    text = "".join(vtt.add(SpokenSegment(*part, 1), []) for part in parts) + vtt.close()
    assert text.splitlines()[2::4] == ["Day 2", "It is very good.", "很好"]
    assert "00:00:01.000 --> 00:00:04.000" in text


@SEEDED
@given(TEXTS, st.lists(st.integers(26, 80), min_size=1))
def test_a_cap_that_changes_as_the_text_is_cut_loses_no_letter(text, caps):
    lines = spoken(text, itertools.cycle(caps).__next__)
    assert letters("".join(lines)) == letters("".join(spoken(text)))
    assert all(size(line) <= max(caps) for line in lines)
