"""Numbers and kanji with the libraries that read them, and on a machine that lacks those."""

import sys
from types import SimpleNamespace

import pytest

from cosyserve.text import katakana, spelling
from cosyserve.text import normalize as module
from cosyserve.text.normalize import Normalizer, normalize
from cosyserve.text.streamed import WordWriter

PRICE = "東京都、2024年3月5日。価格は500円です。"


@pytest.fixture(autouse=True)
def as_in_a_new_process():
    loaders = (katakana._dictionary, spelling._library)
    for loader in loaders:
        loader.cache_clear()
    yield
    for loader in loaders:
        loader.cache_clear()


def test_without_the_library_digits_stay_and_the_log_says_so_once(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "unicode_rbnf", None)
    monkeypatch.setattr(module, "_spelled_rules", module._spelled_rules.__wrapped__)
    assert [normalize("12 Äpfel"), normalize("3 gatos", "es"), normalize("3 cats")] == [
        "12 Äpfel",
        "3 gatos",
        "three cats",
    ]
    assert ["pip install unicode_rbnf" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("text", "spoken", "warnings"),
    [
        ("今日は3人です。明日も晴れ。", "今日はサン人です。明日も晴れ。", 1),
        (PRICE, "東京都、ニセンニジューヨン年サン月ゴ日。価格はゴヒャク円です。", 1),
        ("ハイ。電話は03-12-34。有3个人。", "ハイ。電話はゼロサン、イチニー、サンヨン。有三个人。", 1),
        ("コンニチワ 3 デス", "コンニチワ サン デス", 0),
        ("今天3个人", "今天三个人", 0),
    ],
)
def test_without_the_extra_kanji_get_one_warning_that_holds_none_of_the_text(
    monkeypatch, caplog, text, spoken, warnings
):
    monkeypatch.setitem(sys.modules, "pyopenjtalk", None)
    assert normalize(text) == "".join(piece.spoken for piece in _by_character(text)) == spoken
    told = ["katakana" in message and "[japanese]" in message and message.isascii() for message in caplog.messages]
    assert told == [True] * warnings


def _by_character(text):
    normalizer = Normalizer()
    return [piece for character in text for piece in normalizer.write(character)] + list(normalizer.close())


def test_each_word_in_katakana_keeps_what_was_written_for_it(monkeypatch):
    words = {"猫を三匹": "猫:ネ’コ を:ヲ 三:サン 匹:ビキ", "これは一人": "これ:コレ は:ワ 一人:ヒトリ"}

    def run_frontend(text):
        return [dict(zip(("string", "pron"), word.split(":"), strict=True)) for word in words[text].split()]

    monkeypatch.setattr(katakana, "_dictionary", lambda: SimpleNamespace(run_frontend=run_frontend))
    assert [piece for piece in _by_character("猫を3匹、Bobは1人。") if piece.source not in ("Bob", "")] == [
        *(("猫", "ネコ"), ("を", " オ"), ("3", " サン"), ("匹", "ビキ"), ("、", "、")),
        *(("は", " ワ"), ("1人", " ヒトリ"), ("。", "。")),
    ]


def test_with_the_extra_kanji_become_katakana_however_the_text_is_cut():
    if not katakana._dictionary():
        pytest.skip("needs the japanese extra")
    spoken = "トーキョー ト、ニセンニジューヨネン サンガツ イツカ。カカク ワ ゴヒャクエン デス。"
    writer = WordWriter(Normalizer())
    assert normalize(PRICE) == "".join([*map(writer.write, PRICE), writer.close()]) == spoken
