"""What tells a code or a phone key from an amount in German, Spanish, French, Italian and Russian."""

import re
from typing import NamedTuple

from cosyserve.text.european_words import MONEY, SCALES, UNITS
from cosyserve.text.numerals import is_code
from cosyserve.text.rules import Match, after, before, earlier, either


class _Cues(NamedTuple):
    name: str  # of a code, which may come some words before it
    link: str  # from such a name to its code
    thing: str  # that has a number, which comes right after it
    call: str  # verbs that a telephone number follows
    at: str  # from such a verb to its number
    noun: str  # how a word looks that is counted


_CUES = {
    "de": _Cues(
        name=r"\w*(?:codes?|nummer|ziffern|passwort|kennwort|kennung|notruf|durchwahl|vorwahl|hotline)|nr\.|tan|plz|"
        r"postleitzahl|geheimzahl|\w*telefon|tel\.|endung|endet (?:auf|mit)|endend auf|letzten \w+ stellen",
        link=r"(?:ist|sind|lautet|lauten)(?: die)?",
        thing=r"\w*(?:bestellung|rechnung|auftrag|ticket|karte|konto|vorgang|sendung|fehler|buchung)",
        call=r"ruf(?:en?|t)?|wähl(?:en?|t)|erreich\w++(?! \d)|melden",
        at="die|unter(?: der)?|sie",
        noun=r"(?:[a-zäöü]+en? )?[A-ZÄÖÜ]",
    ),
    "es": _Cues(
        name=r"códigos?|clave|contraseña|número(?! (?:total|máximo|mínimo|de (?!emergencias)\w+s)\b)|teléfono|tel\.|"
        r"móvil|celular|dígitos|últimas \w+ cifras|extensión(?! de\b)|ext\.|localizador|referencia|folio|nip|dni|"
        r"(?:termina|acaba|finaliza)(?:d[ao])? (?:en|con)|terminación",
        link=r"(?:es|son)(?: el)?",
        thing="pedido|factura|tarjeta|cuenta|ticket|caso|reserva|incidencia|póliza|error",
        call=r"ll[aá]m\w+|(?<!la )m[aá]r(?:que|ca)\w*|cont[aá]ct\w+|comun[ií]\w+|(?:env[ií]|escr[ií]b)\w++(?! \d)",
        at="al|el",
        noun=r"(?!(?:es|l[ao]s|tras|antes|después|mientras)\b)[a-zñ]\w*s\b",
    ),
    "fr": _Cues(
        name=r"codes?|numéro|téléphone|tél\.|mot de passe|identifiant|référence|derniers chiffres|"
        r"(?:termin|fini)\w* par",
        link=r"(?:est|sont)(?: le)?",
        thing="commande|facture|carte|compte|ticket|dossier|réservation|colis|poste|erreur",
        call=r"(?:r?appel|compos|contact|téléphon|envoy)e[rz]?|appelle|joi(?:ndre|gnable)s?|faites",
        at="le|au",
        noun=r"(?!(?:dans|depuis|sans|puis|après|[dl]es|dès|vers|pas|[nv]ous|mais|sous)\b)[a-zé]\w*[sx]\b",
    ),
    "it": _Cues(
        name=r"codice|numero(?! (?:totale|massimo|minimo|d(?:i|ei|elle) (?:\w+(?:i|[aiu]te)|persone))\b)|telefono|"
        r"cellulare|tel\.|password|ultime (?:\w+ )?cifre|cap|riferimento|"
        r"(?:termina(?:nte)?|finisce) (?:con|per|in)",
        link=r"(?:è|sono)(?: il)?",
        thing="ordine|fattura|carta|conto|ticket|pratica|prenotazione|spedizione|interno|errore",
        call=r"(?:ri)?chiam\w+|contatt\w+|compo\w+|telefon\w+|(?:scriv|invi)\w++(?! \d)",
        at="il|al|allo|lo",
        noun=r"(?!(?:oggi|domani|poi|dai|nei|qui)\b)(?:[a-z]\w+(?:i|[aiu]te|[io]ne)|volte|copie)\b",
    ),
    "ru": _Cues(
        name=r"код\w*|пин|парол[ьяюе]м?|номер\w*|телефон\w*|тел\.|индекс|цифр(?:ы|ами)|доб\.|добавочн\w+|инн|снилс|"
        r"(?:оканчива|заканчива)\w+ на",
        link=r"(?!(?:на|за|до|от|по|в|с|из|около|через)\b)[^\W\d]+",  # it has no verb
        thing="заказ[ау]?|заявк[аиуе]|карт(?:[аыу]|ой)|обращени[еяю]|договор[ау]?|ошибк[аиу]",
        call=r"(?:по|пере)?звон\w+|набер\w+|набрать|вызовите|вызвать|смс|sms",
        at="в|на|по",
        noun=r"(?!готов\b)\w+(?:ов|ей|ых|их|ий|ок|иц|ами?|ах)\b",
    ),
}
_PRESS = (
    r"(?i:\b(?:drücken?|wählen?|puls[ae]r?|presion[ae]r?|oprim[ae]|marque|tape[rz]|appuye[rz] sur|composez|"
    r"prem(?:[ai]|ere|ete)|digit(?:[ai]|are)|нажмите|нажми|нажать|наберите|"
    r"taste|tecla|touche|tasto|кнопку|клавишу|цифру)(?: sie)?(?: (?:bitte|jetzt|nun|dann))*(?: (?:die|el|le|il))?) "
)
_THEN = r"(?i:gefolgt von|seguid[ao] (?:de|por)|suivie? d[eu]|seguit[ao] da|затем|mit|con|par) "
_AMOUNT = (
    r"(?i:betrag|beträgt|summe|preis|kost|guthaben|saldo|import[eo]\b|total|precio|prezzo|cuesta|costa|montant|solde|prix|"
    r"coût|сумм|стои|цен[аыу]|баланс|остат|составл|итого)[^\d,;]*$"
)
_WORD = r" [^\s.,;:!?]+"
_ROUGHLY = r"(?i:\b(?:de|di|von|ca\.|etwa|rund|unos|environ|circa|около|до|от|на|за)) |[=+×*÷−] ?"
_UNIT = (
    rf"(?:,[-–])? ?(?:{either([*MONEY['de'], *SCALES['de'], *UNITS['de']])})(?![\w'’])|"
    r" (?i:euros?\b|d[oó]ll?ar|pesos|fran[ck]|cent|mill?i?[oóa]|se[ckg][uo]nd[eoi]|minut|stunden|tage|zeichen|"
    r"h?or[ae]s?\b|heures|días|jours|giorni|cara[ct]t[eè]r|"
    r"руб|доллар|евро|тысяч|миллион|секунд|минут|час[аов]*\b|дн[ея]|символ|штук)"
)


def _is_led(match: Match, lead: str) -> bool:
    return earlier(match, rf"(?i:\b(?:{lead}) ?[:—–-]? ?[\"«„(]?(?:[№#] ?|n\.?[°º] ?|nr?\. )?)$")


def is_key(match: Match) -> bool:
    """Whether it is what a caller is told to press."""
    return earlier(match, rf"{_PRESS}(?:\d,? (?:oder|o|ou|или) (?:die |el |le |il )?)?$")


def is_lone_key(match: Match) -> bool:
    """Whether it is a star or a hash to press, or the hash that follows a caller's digits."""
    cued = is_key(match) or (match[0] == "#" and before(match, _THEN))
    return match[0] in ("*", "#") and cued and not after(match, r" ?\d")


def is_expiry(match: Match) -> bool:
    """Whether two numbers with a slash are a card's month and year."""
    return earlier(match, r"(?i:gültig|gilt|ablauf|läuft|venc|caduc|expir|valid|válid|scad|срок|действ)")


def _is_named(match: Match, cues: _Cues, counts: bool) -> bool:
    """A name that is some words away is believed only if nothing speaks for an amount."""
    name = f"{cues.name}|pin|otp|id|cvv|cvc|iban"
    if _is_led(match, rf"(?:{name})(?: (?:de|di|du|del) \w+| postale?| verde?)?"):
        return True
    if counts:
        return False
    if _is_led(match, cues.thing) and not before(match, ": ?"):
        return not re.fullmatch(r"20[0-3]\d", match[0])  # or else a year's
    far = _is_led(match, rf"(?:{name})(?:{_WORD}){{0,6}}(?: {cues.link}| ?:)")
    return (far or (_is_led(match, cues.thing) and not match[0].endswith("00"))) and not earlier(match, _AMOUNT)


def _is_dialled(match: Match, cues: _Cues) -> bool:
    other = r"(?: \d[\d ]* (?:oder|o|ou|или)(?: \w+)?)?"
    return is_key(match) or _is_led(match, rf"(?:{cues.call})(?:-\w+)?(?:(?:{_WORD}){{0,4}} (?:{cues.at}))?{other}")


def is_read_by_digit(match: Match, language: str) -> bool:
    """For the digits' shape, or for the words around them."""
    cues, written = _CUES[language], match[0]
    if len(re.sub(r"\D", "", written)) < 3 or after(match, _UNIT):
        return False
    if (written.isdigit() and is_code(written)) or (before(match, r"\bauf ") and after(match, " ende[nt]")):
        return True
    if len(written) == 5 and before(match, r"(?:\d[a-z]?|\b[A-Z]\w+), ") and after(match, " [A-Z]"):
        return language != "fr"  # which reads a postcode as a number
    counts = after(match, f" {cues.noun}")
    if _is_named(match, cues, counts) or (not counts and _is_dialled(match, cues)):
        return True
    long = len(written) > 4 and written.isdigit() and not written.endswith("00")
    return long and not (counts or before(match, _ROUGHLY) or earlier(match, _AMOUNT))
