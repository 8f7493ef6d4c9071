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
CASES = GUESSED


@pytest.mark.parametrize("written", CASES)
def test_text_is_read_as_a_person_would_however_it_is_cut(written):
    normalizer = Normalizer()
    pieces = [piece for character in written for piece in normalizer.write(character)] + list(normalizer.close())
    assert normalize(written) == "".join(piece.spoken for piece in pieces) == CASES[written]
