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

Language = Literal["en", "zh", "ja", "ko", "de", "es", "fr", "it", "ru", "other"]
MAX_CODE = 100  # characters


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NAMED: dict[str, Language] = {"en": "en", "english": "en", "ja": "ja", "japanese": "ja"}
_NAMED |= dict.fromkeys(("zh", "cmn", "yue", "chinese", "mandarin", "cantonese"), "zh")
_NAMED |= {"ko": "ko", "korean": "ko", "de": "de", "german": "de", "es": "es", "spanish": "es"}
_NAMED |= {"fr": "fr", "french": "fr", "it": "it", "italian": "it", "ru": "ru", "russian": "ru"}
_OTHERS = _words(
    "af am ar as az ba be bg bn bo br bs ca cs cy da el eo et eu fa fi fil fo ga gd gl gu ha he hi hr ht hu "
    "hy id ig is jv ka kk km kn ku ky la lb ln lo lt lv mg mi mk ml mn mr ms mt my nb ne nl nn no oc or pa pl ps "
    "pt ro sa sd si sk sl sn so sq sr su sv sw ta te tg th tk tl tr tt ug uk ur uz vi xh yi yo zu "
    "portuguese"
)
# Common words that the other side lacks. Those on both sides (a, in, no, was, die, per, come) are in neither.
_ENGLISH = _words(
    "the of and to is are were be been it its that this these those with for from by at or not you your he she we they "
    "his her their our my i i'm it's have has had will would can could should does did what which who how when where "
    "why there here than then but if about after before between over under only just more most some all each every "
    "into out up down said says get got make made take takes use set see call pay paid cost costs buy bought add need "
    "want price year years day days week weeks month months hour hours people time times one two three first last next "
    "new now today please page step room chapter number left open lost won sold born dollars percent cup cups "
    "thu fri wed miles steps stars serves refundable "
    "data video videos photo photos camera media extra banana bananas avocado avocados tomato tomatoes potato potatoes"
)
_COMMON: dict[Language, frozenset[str]] = {
    "de": _words(
        "der das den dem des ein eine einen einem einer und ist sind wir ich sie er es nicht mit von zu zum zur auf "
        "für im um bei nach aus auch noch nur sich wird werden habe haben hast gibt kostet uhr jahre jahren bitte "
        "seite heute kapitel teil schritt kein keine oder aber wenn dass kann muss soll wurde waren sehr mehr alle "
        "einige diese dieser dieses mein meine ihr ihre ihren ihnen bis vom seit etwa lautet tage tagen minuten "
        "stunden prozent du uns unter kommt morgen zimmer preis "
        "dauert beträgt betrag gesamt gesamtbetrag gesamtpreis summe gesamtsumme zwischensumme rechnung "
        "rechnungsbetrag guthaben kontostand versand versandkosten lieferung lieferzeit bestellung bestellnummer "
        "kundennummer werktage wartezeit notruf durchwahl drücken wählen rufen"
    ),
    "es": _words(
        "el la los las un una unos unas y de del al en por para con se su sus mi yo tengo tiene tenemos hay cuesta "
        "son muy pero como este esta hoy horas hola gracias precio personas desde hasta quiero necesito somos sobre "
        "entre cada todo todos puede hace tienen veces meses otro otra mucho donde cuando que es lo le tu fue está "
        "años días más minutos pedido llega usted llame "
        "ahora oprima presione ingrese introduzca espere llámenos importe descuento factura tarjeta cuenta código"
    ),
    "fr": _words(
        "le la les un une du de des et est sont je tu il elle nous vous ils ne pas que qui dans sur avec au aux ce "
        "cette ces mon mes ses ont avons suis fait ans heures jours mois en depuis merci bonjour prix environ "
        "personnes sans trop mais tout tous ou sous chez leur notre votre vos cet peut fois chaque avez sommes "
        "chapitre à se son entre été sera avant après coûte appelez reste faut soit était moins très déjà jusqu'à "
        "tapez appuyez composez faites saisissez veuillez patientez contactez montant solde facture livraison commande"
    ),
    "it": _words(
        "il lo la le gli un una di del della dei delle nel nella al alle alla che non sono ho ha hanno abbiamo ci "
        "anni ore costa e è da più oggi giorni circa questo ciao grazie vorrei persone sul sulla dal dalla dalle "
        "degli anche tutti tutto questa ogni volte molto troppo senza nessun capitolo pagina con se mi suo sua tuo "
        "minuti prezzo codice sarà stato tra fra entro "
        "premi premere premete digiti digitare chiama chiami chiamare chieda attendere inserisci inserire totale "
        "importo sconto fattura spedizione consegna ordine manca mancano punti"
    ),
    "other": _words(
        "os uma em na nos dos com eu tenho tem custa anos foi reais sem mais muito pelo pela "
        "são não é seu sua você "
        "het een van ik zijn niet op voor heb heeft jaar kost geen te dat naar bij ook maar deze wordt hebben uur "
        "och att jag är har det og jeg ikke til på jest nie się jsem mam lat bir ve bu ile yang dan saya ada ini itu "
        "untuk tahun ja ei olen els amb és"
    ),
}
# Spanish only in front of a key or a telephone number, since English or French has these words too.
_SPANISH_PROMPT = re.compile(
    r"(?i)(?<!\w )\b(?:(?:marque|marca) (?:el |al )?[\d*#]|puls[ae] (?:el )?(?:\d(?![.,]?\d)|[*#])"
    r"|llama (?:ya )?al \d)"
)
_FOREIGN = frozenset().union(*_COMMON.values(), ["paso"])
# Words that English has too, and spellings: they tell only one of the others from the rest.
_SPELLINGS: dict[Language, str] = {
    "de": r"^(?:die|in|am|an|war|hat|ab)$|[äöüß]|sch|(?:ung|ungen|keit|heit|cht|chen)$",
    "es": r"^(?:a|no|sale|o)$|[ñ]|[áíóú](?!.*[ãõç])|(?:dad|[^s]os|[^aeiou][ao])$",
    "fr": r"^(?:a|y|on|pour|par|part)$|[èêâîôûçœë].|é(?:e?s?$|.*e$)|^(?:[cdjlmnst]|qu)'|(?:eux|eaux?|ez|ons|ait)$",
    "it": r"^(?:a|i|in|per|come|o)$|.[àòùì]$|^(?:dell|all|nell|un|l)'|zz|cch|(?:zion[ei]|[^aeiou][aio])$",
    "other": r"^(?:do|as|um|is)$|[^a-z'äöüßñáéíóúàèìòùêâîôûçœëïºª]|ij|aa|ç[ãõ]|[aeiou]nh[ao]",
}
_NOT_RUSSIAN = re.compile(r"[\u0450\u0452-\u052f]|ъ[^еёюя]|\b(?:е|са|това|ще|има|имам|що|це)\b")
_ENGLISH_SPELLING = re.compile(r"th|wh|^sh|sh$|ght|ee|oo|ea[^u]|ow|aw|(?:ing|ed|[^aeiou]y|ay|ck|[kwp]s|'s|n't)$")
_FOREIGN_SPELLING = re.compile(r"sch|ij|cch|zz[aeio]|aa|(?:[^aeiou][aio]|[^aeiou][ao]s|ung|eux|eaux?|ez|[^e]en)$")
_ELISION = re.compile(r"(?:[cdjlmnst]|qu|dell|all|nell|un)'[aeiouhyéèêà]")
# Addresses, code, units, numerals that count as letters, the first word of a name such as Los Angeles, and English
# that looks foreign.
_NO_LANGUAGE = re.compile(
    r"(?<![!-~])[!-~]*?(?:[/@_]|\.[a-z]|\]\[|[A-Za-z]\d)[!-~]*"
    rf"|(?<=[\d{VULGAR}])[ -]?{UNIT}(?!\w)|[{VULGAR}{RAISED}₀-₉①-⑳]"
    r"|\b(?:L[ao]s|L[ae]|El|Costa|De[ls]|Van|Da) (?=[A-Z])|\bet al\b"
    r"|\b(?:Mon(?=[.,:–-]| \d)|[Ee]st(?=\.)|Den(?=:)|(?:[Nn]on|[Ll]o)(?=-)|[Ee]n route)"
)
# What an English menu has borrowed. It shows no language, unless the price is in euros.
_BORROWED = re.compile(
    r"(?i)\b(?:caf[ée]|au (?:lait|jus|gratin|vin|chocolat)|[àa] la (?:carte|mode)|du jour|cr[èe]me|br[ûu]l[ée]e|"
    r"fra[îi]che|entr[ée]e|saut[ée]|pur[ée]e|souffl[ée]|p[âa]té|cr[êe]pe|rosé|frappé|jalape[ñn]o|pi[ñn]a colada|"
    r"a[çc]a[íi]|al dente|con carne|de gallo)s?\b"
)
_WORD = re.compile(rf"[^\W\d_{HAN}{KANA}](?:[^\W\d_{HAN}{KANA}]|'(?=\w))*")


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
    text = _NO_LANGUAGE.sub(" ", text if "€" in text else _BORROWED.sub(" ", text))
    words = _WORD.findall(text.replace("’", "'"))
    lead, kana, han = _english_lead(words), len(re.findall(f"[{KANA}]", text)), len(re.findall(f"[{HAN}]", text))
    lead -= bool(_SPANISH_PROMPT.search(text))
    if han + kana > len(words) / 2 or (han + kana and abs(lead) < 1):
        return "ja" if kana and is_japanese(text) else "zh"
    if "¿" in text or "¡" in text or lead < -max(margin, 0.3):
        return "other"
    return "en" if lead > margin else "zh" if not words and re.search("[，。]", text) else None


def _sentence(context: str, text: str) -> str:
    return re.split(r"[.?!] |[。？！\n]", context)[-1] + text


def guess(context: str, text: str) -> Language | None:
    """The language of `text`, by its sentence or else by those before: en, zh, ja, other, or None."""
    sentence = _sentence(context, text)
    language = _guess(sentence, 1) or _guess(context + text, 1) or _guess(context + text, 0)
    if language == "zh" and not re.search(f"[{HAN}]", near := context[-12:] + text) and _guess(near, 0.9) == "en":
        return "en"  # the sentence only quotes Chinese
    if language == "zh" and not re.search("[，的了是]", sentence) and _guess(context, 1) == "ja":
        return "zh" if is_japanese(sentence) is False else "ja"  # a Japanese date or heading may have no kana
    return language


def _which(text: str, margin: int) -> Language | None:
    text = _NO_LANGUAGE.sub(" ", text).lower().replace("’", "'")
    if re.search("[\uac00-\ud7af]", text):
        return "ko"
    if re.search("[а-я]", text):
        return "other" if _NOT_RUSSIAN.search(text) else "ru"
    words = _WORD.findall(text)
    scores = Counter(
        {
            name: sum(2 if word in common else bool(re.search(_SPELLINGS[name], word)) for word in words)
            for name, common in _COMMON.items()
        }
    )
    scores["other"] *= 2  # its words are only those that the four lack
    scores["es"] += 3 * bool(re.search("[¿¡]", text) or _SPANISH_PROMPT.search(text))
    (name, best), (_, second) = scores.most_common(2)
    return name if best > second + margin else None


def which_other(context: str, text: str) -> Language:
    """Which of the model's other languages it is, where `guess` says other. It stays other if none stands out."""
    return _which(_sentence(context, text), 2) or _which(context + text, 0) or "other"


def _encodes(text: str, encoding: str) -> bool:
    return text.encode(encoding, "ignore").decode(encoding) == text


def is_japanese(text: str) -> bool | None:
    """Whether its Han characters are kanji, by those that only one side's standard has. None if both have them all."""
    han, kana = re.findall(f"[{HAN}]", text), len(re.findall(f"[{KANA}]", text))
    if re.search("[，个从广听]", text) or not _encodes("".join(han), "shift_jis"):
        return 4 * kana >= max(len(han), 1)  # a Chinese shop's name may have a の
    if kana:
        return True
    return any(not (_encodes(one, "gb2312") or _encodes(one, "cp950")) for one in han) or None


def may_be_japanese(sentence: str) -> bool:
    """Whether one that could be either is worth a look at the next: a date, a heading, or not simplified."""
    return bool(re.search(r"\d[年月章]", sentence)) or not _encodes("".join(re.findall(f"[{HAN}]", sentence)), "gb2312")


class Tongue:
    """What a text's words and letters show of its language. Those that share a script, but for English, look alike."""

    def __init__(self, text: str, given: Language | None = None, context: str = "") -> None:
        text = re.sub(ANY, " ", text)
        scripts = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in text if letter.isalpha())
        self._script = max(scripts, key=scripts.__getitem__, default="")
        given = given if given in ("en", "zh", "ja", None) else "other"
        self._language = given or guess(re.sub(ANY, " ", context) + " ", text)

    def differs_from(self, other: "Tongue") -> bool:
        if self._language and other._language and {self._language, other._language} != {"other"}:
            return self._language != other._language
        return bool(self._script and other._script) and self._script != other._script
