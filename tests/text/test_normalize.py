"""What is spoken for what is written."""

import pytest

from cosyserve import InvalidRequestError
from cosyserve.text.normalize import normalize
from tests.text.cases import CASES


@pytest.mark.parametrize("written", CASES)
def test_text_is_read_as_a_person_would(written):
    assert normalize(written) == CASES[written]


@pytest.mark.parametrize(
    ("language", "spoken"),
    [
        (None, "forty-two"),
        ("auto", "forty-two"),
        ("zh-CN", "四十二"),
        ("Chinese", "四十二"),
        ("de_DE", "zweiundvierzig"),
        ("French", "quarante-deux"),
        ("ko", "사십이"),
        ("pt", "42"),
    ],
)
def test_the_language_overrides_the_guess(language, spoken):
    assert normalize("**42**", language) == spoken


@pytest.mark.parametrize("language", ["", "xx", "klingon", 3])
def test_an_unknown_language_is_refused(language):
    with pytest.raises(InvalidRequestError, match="such as en") as caught:
        normalize("Hi", language)
    assert caught.value.param == "language"


@pytest.mark.parametrize("opening", ["<think>", "<script>", "<!--"])
def test_an_element_that_never_ends_is_not_spoken_and_the_log_says_so(caplog, opening):
    assert normalize(f"Yes. {opening}secret") == "Yes."
    assert ["not spoken" in message and "secret" not in message for message in caplog.messages] == [True]


def test_a_long_value_in_a_tag_is_not_spoken():
    assert normalize(f'A <img src="data:{"x" * 5000}"> cat') == "A cat"
