"""A text's language, as far as it matters: for reading numbers, and for telling it from a voice's."""

import re
import unicodedata
from collections import Counter
from typing import Literal

from cosyserve.echo import shown
from cosyserve.errors import InvalidRequestError
from cosyserve.text.characters import HAN, KANA
from cosyserve.text.quantities import RAISED, UNIT, VULGAR
from cosyserve.text.tags import ANY

Language = Literal["en", "zh", "ja", "other"]
MAX_CODE = 100  # characters


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NAMED: dict[str, Language] = {"en": "en", "english": "en", "ja": "ja", "japanese": "ja"}
_NAMED |= dict.fromkeys(("zh", "cmn", "yue", "chinese", "mandarin", "cantonese"), "zh")
_OTHERS = _words(
    "af am ar as az ba be bg bn bo br bs ca cs cy da de el eo es et eu fa fi fil fo fr ga gd gl gu ha he hi hr ht hu "
    "hy id ig is it jv ka kk km kn ko ku ky la lb ln lo lt lv mg mi mk ml mn mr ms mt my nb ne nl nn no oc or pa pl ps "
    "pt ro ru sa sd si sk sl sn so sq sr su sv sw ta te tg th tk tl tr tt ug uk ur uz vi xh yi yo zu "
    "french german italian korean portuguese russian spanish"
)
# Common words that the other side lacks. Those on both sides (a, in, no, was, die, per, come) are in neither.
_ENGLISH = _words(
    "the of and to is are were be been it its that this these those with for from by at or not you your he she we they "
    "his her their our my i i'm it's have has had will would can could should does did what which who how when where "
    "why there here than then but if about after before between over under only just more most some all each every "
    "into out up down said says get got make made take takes use set see call pay paid cost costs buy bought add need "
    "want price year years day days week weeks month months hour hours people time times one two three first last next "
    "new now today please page step room chapter number left open lost won sold born dollars percent cup cups "
    "data video videos photo photos camera media extra banana bananas avocado avocados tomato tomatoes potato potatoes"
)
_FOREIGN = _words(
    "der das den dem des ein eine einen einem einer und ist sind wir ich sie er es nicht mit von zu zum zur auf für im "
    "um bei nach aus auch noch nur sich wird werden habe haben hast gibt kostet uhr jahre jahren bitte seite heute "
    "kapitel teil schritt chapitre capitolo pagina paso "
    "kein keine oder aber wenn dass kann muss soll wurde waren sehr mehr alle einige diese dieser dieses mein meine "
    "sans trop mais tout tous ou sur sous chez leur notre votre cet peut fois chaque avez sommes "
    "sobre entre cada todo todos puede hace tienen veces meses otro otra mucho donde cuando "
    "sul sulla dal dalla degli anche tutti tutto questa ogni volte molto troppo senza nessun sem mais muito pelo pela "
    "geen te dat naar bij ook maar deze wordt hebben uur "
    "le la les un une du de et est sont je tu il elle nous vous ils ne pas que qui dans sur avec au aux ce cette ces "
    "mon mes ses ont avons suis fait ans heures jours mois en depuis merci bonjour prix environ personnes "
    "el los las una unos unas y del al por para con se su sus mi yo tengo tiene tenemos hay cuesta son muy pero como "
    "este esta hoy horas hola gracias precio personas desde hasta quiero necesito somos "
    "lo gli di della dei delle nel nella alle alla che non sono ho ha hanno abbiamo ci anni ore costa e da più oggi "
    "giorni circa questo ciao grazie vorrei persone o os uma em na nos dos com eu tenho tem custa anos foi reais "
    "het een van ik zijn niet op voor heb heeft jaar kost och att jag är har det og jeg ikke til på "
    "jest nie się jsem mam lat bir ve bu ile yang dan saya ada ini itu untuk tahun ja ei olen"
)
_ENGLISH_SPELLING = re.compile(r"th|wh|^sh|sh$|ght|ee|oo|ea[^u]|ow|aw|(?:ing|ed|[^aeiou]y|ay|ck|[kwp]s|'s|n't)$")
_FOREIGN_SPELLING = re.compile(r"sch|ij|cch|zz[aeio]|aa|(?:[^aeiou][aio]|[^aeiou][ao]s|ung|eux|eaux?|ez|[^e]en)$")
_ELISION = re.compile(r"(?:[cdjlmnst]|qu|dell|all|nell|un)'[aeiouhyéèêà]")
# Addresses, code, units, numerals that count as letters, and the first word of a place such as Los Angeles.
_NO_LANGUAGE = re.compile(
    r"(?<![!-~])[!-~]*?(?:[/@_]|\.[a-z]|\]\[|[A-Za-z]\d)[!-~]*"
    rf"|(?<=[\d{VULGAR}])[ -]?{UNIT}(?!\w)|[{VULGAR}{RAISED}₀-₉①-⑳]|\b(?:L[ao]s|L[ae]|El|Costa) (?=[A-Z])"
)


def resolve(language: str | None) -> Language | None:
    """What a request's `language` means. None asks for a guess."""
    if language is None:
        return None
    if isinstance(language, str) and len(language) > MAX_CODE:
        raise InvalidRequestError(f"language has {len(language):,} characters; the limit is {MAX_CODE}.", "language")
    match = isinstance(language, str) and re.fullmatch(r"([a-z]+)(?:[-_][a-z0-9]{2,8}){0,3}", language.strip().lower())
    if match and match[1] == "auto":
        return None
    if match and (match[1] in _NAMED or match[1] in _OTHERS):
        return _NAMED.get(match[1], "other")
    raise InvalidRequestError(
        f"The language {shown(language)} isn't known. Give a code such as en, zh or de-DE, or auto.", "language"
    )


def _english_lead(words: list[str]) -> float:
    """Above 0 for English and below for another language. A common word counts 1."""
    lead = 0.0
    for word in words:
        lower = word.lower()
        weight = 1.0 if word == lower else 0.4  # names come from anywhere
        if len(word) > 1 and word.isupper():
            continue
        if lower in _ENGLISH:
            lead += 1
        elif lower in _FOREIGN or _ELISION.match(lower):
            lead -= 1 if len(word) > 1 and (word == lower or word is words[0]) else 0.3
        elif max(word) > "\u024f" and not "\u1e00" <= max(word) <= "\u1eff":  # another script, unless it is π or μm
            lead -= 0 if re.fullmatch("[\u0370-\u03ff][a-z]?", word, re.IGNORECASE) else 3
        elif not word.isascii():
            lead -= 0.8 * weight
        elif len(word) > 3:
            lead += weight * (
                0.5 * bool(_ENGLISH_SPELLING.search(lower)) - 0.25 * bool(_FOREIGN_SPELLING.search(lower))
            )
    return lead


def _guess(text: str, margin: float) -> Language | None:
    text = _NO_LANGUAGE.sub(" ", text)
    words = re.findall(rf"[^\W\d_{HAN}{KANA}](?:[^\W\d_{HAN}{KANA}]|'(?=\w))*", text.replace("’", "'"))
    lead, kana, han = _english_lead(words), len(re.findall(f"[{KANA}]", text)), len(re.findall(f"[{HAN}]", text))
    if han + kana > len(words) / 2 or (han + kana and abs(lead) < 1):
        return "ja" if kana else "zh"
    if "¿" in text or "¡" in text or lead < -max(margin, 0.3):
        return "other"
    return "en" if lead > margin else None


def guess(context: str, text: str) -> Language | None:
    """The language of `text`, by its sentence or else by those before. None if they don't show."""
    sentence = re.split(r"[.?!] |[。？！\n]", context)[-1] + text
    language = _guess(sentence, 1) or _guess(context + text, 1) or _guess(context + text, 0)
    if language == "zh" and not re.search(f"[{HAN}]", near := context[-12:] + text) and _guess(near, 0.9) == "en":
        return "en"  # the sentence only quotes Chinese
    if language == "zh" and not re.search("[，的了是]", sentence) and _guess(context, 1) == "ja":
        return "ja"  # a Japanese date or heading may have no kana
    return language


class Tongue:
    """What a text's words and letters show of its language. Those that share a script, but for English, look alike."""

    def __init__(self, text: str, given: Language | None = None, context: str = "") -> None:
        text = re.sub(ANY, " ", text)
        scripts = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in text if letter.isalpha())
        self._script = max(scripts, key=scripts.__getitem__, default="")
        self._language = given or guess(re.sub(ANY, " ", context) + " ", text)

    def differs_from(self, other: "Tongue") -> bool:
        if self._language and other._language and {self._language, other._language} != {"other"}:
            return self._language != other._language
        return bool(self._script and other._script) and self._script != other._script
