"""The words that go with numbers in German, Spanish, French, Italian and Russian."""

import re
from typing import Literal, NamedTuple

Gender = Literal["masculine", "feminine", "neuter"]
LANGUAGES = ("de", "es", "fr", "it", "ru")


class Noun(NamedTuple):
    forms: tuple[str, ...]  # for one and for more; in Russian, for one, two and five
    gender: Gender


def _columns(rows: str) -> dict[str, dict[str, str]]:
    """Each row is its spellings and a cell for each language, with colons between them. A long one goes on below."""
    cells = [[cell.strip() for cell in row.split(":")] for row in re.split(r"\n(?! {8})", rows.strip())]
    return {
        language: {spelling: row[column] for row in cells for spelling in row[0].split()}
        for column, language in enumerate(LANGUAGES, 1)
    }


def noun(cell: str) -> Noun:
    """Each form has its own of the endings in brackets. A last f or n is the gender."""
    name = re.sub(" [fn]$", "", cell)
    pieces = [piece.split("/") for piece in re.split("[()]", name)]
    forms = ("".join(piece[min(at, len(piece) - 1)] for piece in pieces) for at in range(3))
    return Noun(tuple(forms), "feminine" if cell.endswith(" f") else "neuter" if cell.endswith(" n") else "masculine")


MONEY = _columns("""
    € EUR: Euro: euro(/s): euro(/s): euro: евро
    $ USD US$: Dollar: dólar(/es): dollar(/s): dollar(o/i): доллар(/а/ов)
    £ GBP: Pfund: libra(/s) f: livre(/s) f: sterlin(a/e) f: фунт(/а/ов)
    ₽ RUB руб р: Rubel: rublo(/s): rouble(/s): rubl(o/i): рубл(ь/я/ей)
    CHF: Franken: franco(/s): franc(/s): franc(o/hi): франк(/а/ов)
    ¥ JPY: Yen: yen(/es): yen(/s): yen: иен(а/ы/) f
    MXN: Peso(/s): peso(/s): peso(/s): peso(/s): песо
""")
SCALES = _columns("""
    тыс: Tausend: mil: mille: mila: тысяч(а/и/) f
    Mio млн mln: Million(/en) f: mill(ón/ones): million(/s): milion(e/i): миллион(/а/ов)
    Mrd млрд mld Md: Milliarde(/n) f: mil millones: milliard(/s): miliard(o/i): миллиард(/а/ов)
""")
UNITS = _columns("""
    %: Prozent: por ciento: pour cent: per cento: процент(/а/ов)
    °C ℃ ºC °С: Grad Celsius: grado(/s) Celsius: degré(/s) Celsius: grad(o/i) Celsius: градус(/а/ов) Цельсия
    °F: Grad Fahrenheit: grado(/s) Fahrenheit: degré(/s) Fahrenheit: grad(o/i) Fahrenheit: градус(/а/ов) Фаренгейта
    °: Grad: grado(/s): degré(/s): grad(o/i): градус(/а/ов)
    km/h км/ч: Kilometer pro Stunde: kilómetro(/s) por hora: kilomètre(/s) par heure:
        chilometr(o/i) orari(o/): километр(/а/ов) в час
    km км: Kilometer: kilómetro(/s): kilomètre(/s): chilometr(o/i): километр(/а/ов)
    m м: Meter: metro(/s): mètre(/s): metr(o/i): метр(/а/ов)
    cm см: Zentimeter: centímetro(/s): centimètre(/s): centimetr(o/i): сантиметр(/а/ов)
    mm мм: Millimeter: milímetro(/s): millimètre(/s): millimetr(o/i): миллиметр(/а/ов)
    m² м² qm mq: Quadratmeter: metro(/s) cuadrado(/s): mètre(/s) carré(/s): metr(o/i) quadrat(o/i):
        квадратны(й/х) метр(/а/ов)
    kg кг: Kilogramm: kilo(/s): kilo(/s): chil(o/i): килограмм(/а/ов)
    g г: Gramm: gramo(/s): gramme(/s): gramm(o/i): грамм(/а/ов)
    mg мг: Milligramm: miligramo(/s): milligramme(/s): milligramm(o/i): миллиграмм(/а/ов)
    l L л: Liter: litro(/s): litre(/s): litr(o/i): литр(/а/ов)
    ml мл: Milliliter: mililitro(/s): millilitre(/s): millilitr(o/i): миллилитр(/а/ов)
    h Std ч: Stunde(/n) f: hora(/s) f: heure(/s) f: or(a/e) f: час(/а/ов)
    min Min мин: Minute(/n) f: minuto(/s): minute(/s) f: minut(o/i): минут(а/ы/) f
    sec Sek сек: Sekunde(/n) f: segundo(/s): seconde(/s) f: second(o/i): секунд(а/ы/) f
    kWh: Kilowattstunde(/n) f: kilovatio(/s) hora: kilowattheure(/s): chilowattora: киловатт-час(/а/ов)
    GB Go ГБ: Gigabyte: gigabyte(/s): gigaoctet(/s): gigabyte: гигабайт(/а/)
    MB Mo МБ: Megabyte: megabyte(/s): mégaoctet(/s): megabyte: мегабайт(/а/)
""")
PER = _columns("""
    Monat mes mois mese мес месяц: pro Monat: al mes: par mois: al mese: в месяц
    Jahr año an anno год: pro Jahr: al año: par an: all'anno: в год
    Tag día jour giorno день сутки: pro Tag: al día: par jour: al giorno: в день
    Stunde Std hora heure ora h час: pro Stunde: por hora: de l'heure: all'ora: в час
    Minute Min min minuto minute мин: pro Minute: por minuto: par minute: al minuto: в минуту
    Nacht noche nuit notte ночь: pro Nacht: por noche: par nuit: a notte: за ночь
    kg кг: pro Kilo: por kilo: le kilo: al chilo: за килограмм
""")
WORDS = _columns("""
    ,: Komma: coma: virgule: virgola: запятая
    .: Punkt: punto: point: punto: точка
    - −: minus: menos: moins: meno: минус
    +: plus: más: plus: più: плюс
    × *: mal: por: fois: per: умножить на
    ÷: geteilt durch: entre: divisé par: diviso: разделить на
    =: gleich: igual a: égale: uguale a: равно
    range: bis: a: à: a: —
    score: zu: a: à: a: —
    /: von: de: sur: su: из
    half: ein halb: medio: un demi: mezzo: одна вторая
    star: Stern: asterisco: étoile: asterisco: звёздочка
    hash: Raute: almohadilla: dièse: cancelletto: решётка
    ending: mit der Endung: con terminación: se terminant par: che termina con: с последними цифрами
    number: Nummer: número: numéro: numero: номер
    cents: : con: : e:
""")
MONTHS = {
    "de": "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
    "es": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "fr": "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "it": "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "ru": "января февраля марта апреля мая июня июля августа сентября октября ноября декабря",
}
# German's nouns have capitals too, so only these show that a dot has ended a sentence.
NEW_SENTENCE = (
    r" (?:D(?:e[mnr]|ie|as|iese[mnrs]?|a(?:nn|nach|mit|für|von|bei|zu)?|u)|Ein(?:e[mnr]?)?|E[rs]|Ich|Wir|Sie|Ihre?|"
    r"Für|Um|Wenn|Falls|Bitte|Bei|Mit|Nach|Vor|Ab|Bis|Zu[mr]?|[AI][mn]|Auf|Und|Oder|Aber|Sonst|Ansonsten|Anschließend|"
    r"W(?:as|ie|er)|Haben|Möchten|Drücken|Wählen|Vielen|Danke)\b"
)
# Endings and common nouns that show a gender. No rule gets them all.
FEMININE = {
    "de": r"\w*(?:e|ung|heit|keit|schaft|ion|tät|ik|ur|[^e]in|zeit|zahl|nacht|person|frau|stadt|fahrt|mail|nachricht)",
    "es": r"(?!días?$|problemas?$|idiomas?$|mapas?$|programas?$|sistemas?$|temas?$)"
    r"\w*(?:as?|ión|iones|dad|dades|vez|veces|noches?|mujer(?:es)?|partes?|calles?|fotos?|llaves?)",
    "fr": r"\w*(?:ion|té|ée|ure|ette|elle|[ae]nce|ie|ine|onne|ute|onde|ière|ille|fois|nuit|page|place|chambre|"
    r"femme|pomme|maison|chose|tasse|carte|table|pièce|boîte|commande|livre|part|voix)s?",
    "it": r"(?!problema$|programma$|sistema$)\w*(?:a|à|ione|notte|parte|chiave)",
    "ru": r"\w*(?:[аяиы]|ночь|часть|вещь|дверь)",
}
# After these a number stands alone, as in "1 y 2", and no noun follows.
NO_NOUN = (
    "y o a al de del en es para por con que e ed di da per è su in et ou à au du des sur pour est dans "
    "и или из на в до "
    "si sin puis sans se oppure для чтобы если по за от при"
)
