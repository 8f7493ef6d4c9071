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
CODES = {
    "Wählen Sie den Notruf 112.": "Wählen Sie den Notruf eins eins zwei.",
    "Rufen Sie die 112 an.": "Rufen Sie die eins eins zwei an.",
    "Sie erreichen uns unter 116 117.": "Sie erreichen uns unter eins eins sechs, eins eins sieben.",
    "Die letzten Ziffern der Karte lauten 1984.": "Die letzten Ziffern der Karte lauten eins neun acht vier.",
    "Die Karte, die auf 4417 endet": "Die Karte, die auf vier vier eins sieben endet",
    "Ihre Karte ****4417 ist da.": "Ihre Karte mit der Endung vier vier eins sieben ist da.",
    "Ihr Code ist XK72P9.": "Ihr Code ist X K sieben zwei P neun.",
    "Es ist im Weg 2, 10115 Berlin.": "Es ist im Weg zwei, eins null eins eins fünf Berlin.",
    "Sie ist gültig bis 12/27.": "Sie ist gültig bis eins zwei, zwei sieben.",
    "Drücken Sie die 3. Dann warten Sie.": "Drücken Sie die drei. Dann warten Sie.",
    "Wählen Sie die 2. Option.": "Wählen Sie die zweite Option.",
    "Ihre PIN, gefolgt von #.": "Ihre PIN, gefolgt von Raute.",
    "Digitare * per tornare.": "Digitare asterisco per tornare.",
    "Marque 1 si desea continuar.": "Marque uno si desea continuar.",
    "Llama ya al 911.": "Llama ya al nueve uno uno.",
    "Llámenos al 900 123 456.": "Llámenos al nueve cero cero, uno dos tres, cuatro cinco seis.",
    "Los últimos dígitos son 4417.": "Los últimos dígitos son cuatro cuatro uno siete.",
    "Tu código de un solo uso es 4829.": "Tu código de un solo uso es cuatro ocho dos nueve.",
    "Contactez le 3949 du lundi au jeudi.": "Contactez le trois neuf quatre neuf du lundi au jeudi.",
    "Votre carte finissant par 4417": "Votre carte finissant par quatre quatre un sept",
    "Nous sommes au 0 800 123 456.": "Nous sommes au zéro, huit zéro zéro, un deux trois, quatre cinq six.",
    "Le ultime cifre sono 4417.": "Le ultime cifre sono quattro quattro uno sette.",
    "L'ordine 4821 è partito.": "L'ordine quattro otto due uno è partito.",
    "Карта, оканчивающаяся на 4417, заблокирована.": (
        "Карта, оканчивающаяся на четыре четыре один семь, заблокирована."
    ),
    "Последние цифры карты 4417.": "Последние цифры карты четыре четыре один семь.",
    "Ваш заказ 4821 готов.": "Ваш заказ четыре восемь два один готов.",
    "Звоните в 112 или 103.": "Звоните в один один два или один ноль три.",
    "Нажмите 1 для связи.": "Нажмите один для связи.",
}
AMOUNTS = {
    "Der Code ist 300 Sekunden gültig.": "Der Code ist dreihundert Sekunden gültig.",
    "Rufen Sie die 200 Kunden an.": "Rufen Sie die zweihundert Kunden an.",
    "Der Betrag Ihrer Rechnung ist 250.": "Der Betrag Ihrer Rechnung ist zweihundertfünfzig.",
    "Das kostet 2,5 Mio. Euro.": "Das kostet zwei Komma fünf Millionen Euro.",
    "Es sind 3 Mrd. Dollar.": "Es sind drei Milliarden Dollar.",
    "Es sind 3 Mio. Das ist viel.": "Es sind drei Millionen. Das ist viel.",
    "Das kostet 9 €/Monat.": "Das kostet neun Euro pro Monat.",
    "Sie haben 1 neue Nachricht.": "Sie haben eine neue Nachricht.",
    "Mit der 1 gelangen Sie zum Menü.": "Mit der eins gelangen Sie zum Menü.",
    "El número de clientes es 250.": "El número de clientes es doscientos cincuenta.",
    "Su cuenta tiene 1250 puntos.": "Su cuenta tiene mil doscientos cincuenta puntos.",
    "Cela fait 12€50 sur 2 M€.": "Cela fait douze euros cinquante sur deux millions d'euros.",
    "Il numero di chiamate è 250.": "Il numero di chiamate è duecentocinquanta.",
    "Номер стоит 2500.": "Номер стоит две тысячи пятьсот.",
    "Код действует 120 секунд.": "Код действует сто двадцать секунд.",
    "Тариф на 1500 руб./мес.": "Тариф на тысячу пятьсот рублей в месяц.",
    "У вас 2 новые заявки.": "У вас две новые заявки.",
}
DATES = {
    "Vom 1.-5. Mai ist zu.": "Vom ersten bis fünften Mai ist zu.",
    "Vom 1.-5.6.2025 ist zu.": "Vom ersten bis fünften Juni zweitausendfünfundzwanzig ist zu.",
    "Heute ist der 3. Wir sind da.": "Heute ist der dritte. Wir sind da.",
    "Su cita es el 15/03.": "Su cita es el quince de marzo.",
    "È valida dal 1 al 5 maggio.": "È valida dal primo al cinque maggio.",
    "Акция с 1 по 5 мая.": "Акция с первого по пятое мая.",
    "Акция с 1-5 мая.": "Акция с первого по пятое мая.",
    "Оплатите до 15.03, пожалуйста.": "Оплатите до пятнадцатого марта, пожалуйста.",
    "Работаем до 18.30.": "Работаем до восемнадцати тридцати.",
}
CASES = GUESSED | EAST_ASIAN | CODES | AMOUNTS | DATES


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
