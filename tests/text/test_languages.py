"""Codes, keys, dates and amounts in the seven languages whose numerals come from a library."""

import pytest

from cosyserve.text.normalize import Normalizer, normalize

GUESSED = {
    "Tapez 1.": "Tapez un.",
    "Premi 1.": "Premi uno.",
    "Pulse 1.": "Pulse uno.",
    "Oprima 2.": "Oprima dos.",
    "Marque *123# ahora.": "Marque asterisco uno dos tres almohadilla ahora.",
    "Gesamtbetrag: 25 €": "Gesamtbetrag: fünfundzwanzig Euro",
    "Montant total : 25 €": "Montant total : vingt-cinq euros",
    "Totale: 25 €": "Totale: venticinque euro",
    "La marque a 30 ans.": "La marque a trente ans.",
    "Total: 25 €": "Total: twenty-five euros",
    "Pulse 72.": "Pulse seventy-two.",
    "Llama 3": "Llama three",
    "Premium 1.": "Premium one.",
}
EAST_ASIAN = {
    "3~5명이 옵니다.": "세 명에서 다섯 명이 옵니다.",
    "1~2시간 또는 2~3일 걸립니다.": "한 시간에서 두 시간 또는 이일에서 삼일 걸립니다.",
    "3~5만 원입니다.": "삼만 원에서 오만 원입니다.",
    "4417로 끝나는 카드입니다.": "사 사 일 칠로 끝나는 카드입니다.",
    "카드 뒤 4자리는 4417입니다.": "카드 뒤 네 자리는 사 사 일 칠입니다.",
    "카드 ****4417입니다.": "카드 끝자리 사 사 일 칠입니다.",
    "112 또는 1339로 전화하세요.": "일 일 이 또는 일 삼 삼 구로 전화하세요.",
    "예약 번호는 XK72P9입니다.": "예약 번호는 X K 칠 이 P 구입니다.",
    "유효기간은 12/27입니다.": "유효기간은 일 이, 이 칠입니다.",
    "센터 300곳에서 5번 틀렸습니다.": "센터 삼백곳에서 다섯 번 틀렸습니다.",
    "パスワード 4821": "パスワード ヨンハチニーイチ",
    "カード XK72P9": "カード XKナナニーPキュー",
    "１，９８０ ドル": "センキューヒャクハチジュー ドル",
}
CASES = GUESSED | EAST_ASIAN


@pytest.mark.parametrize("written", CASES)
def test_text_is_read_as_a_person_would_however_it_is_cut(written):
    normalizer = Normalizer()
    pieces = [piece for character in written for piece in normalizer.write(character)] + list(normalizer.close())
    assert normalize(written) == "".join(piece.spoken for piece in pieces) == CASES[written]


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("3〜5名です。", "サン名からゴ名です。"),
        ("4417で終わるカード", "ヨンヨンイチナナで終わるカード"),
        ("110へ通報して", "イチイチゼロへ通報して"),
        ("#9110に相談して", "シャープキューイチイチゼロに相談して"),
        ("カード****4417です。", "カード末尾ヨンヨンイチナナです。"),
        ("パスワードは128文字まで", "パスワードはヒャクニジューハチ文字まで"),
    ],
)
def test_japanese_numbers_are_read_by_the_words_around_them(monkeypatch, written, spoken):
    monkeypatch.setattr("cosyserve.text.katakana._dictionary", lambda: None)
    assert normalize(written) == spoken
