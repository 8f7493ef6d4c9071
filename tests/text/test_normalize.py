"""What is spoken for what is written."""

import logging

import pytest

from cosyserve import InvalidRequestError
from cosyserve.text.normalize import normalize
from tests.text.cases import CASES


@pytest.mark.parametrize("written", CASES)
def test_text_is_read_as_a_person_would(written):
    assert normalize(written) == CASES[written]


@pytest.mark.parametrize(
    ("language", "spoken"),
    [(None, "forty-two"), ("auto", "forty-two"), ("zh-CN", "四十二"), ("Chinese", "四十二"), ("de_DE", "42")],
)
def test_the_language_overrides_the_guess(language, spoken):
    assert normalize("**42**", language) == spoken


@pytest.mark.parametrize("language", ["", "xx", "klingon", 3])
def test_an_unknown_language_is_refused(language):
    with pytest.raises(InvalidRequestError, match="such as en") as caught:
        normalize("Hi", language)
    assert caught.value.param == "language"


@pytest.mark.parametrize(
    ("text", "warnings"), [("今日は3人です。明日も晴れ。", 1), ("コンニチワ 3 デス", 0), ("今天3个人", 0)]
)
def test_kanji_get_one_warning_that_holds_none_of_the_text(caplog, text, warnings):
    with caplog.at_level(logging.DEBUG):
        normalize(text)
    assert ["katakana" in message and message.isascii() for message in caplog.messages] == [True] * warnings
