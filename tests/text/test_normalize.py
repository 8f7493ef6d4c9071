"""What is spoken for what is written."""

import logging

import pytest

from cosyserve import InvalidRequestError
from cosyserve.text.normalize import normalize

ENGLISH = {
    "Pay $3.50 by May 2nd.": "Pay three dollars fifty cents by May second.",
    "42": "forty-two",
    "007": "zero zero seven",
    "1234567890" * 4: " ".join(["one two three four five six seven eight nine zero"] * 4),
    "1,234.56 or .5 or -7": "one thousand two hundred thirty-four point five six or point five or minus seven",
    "$1, $0.01, £2.05, €3.00": "one dollar, one cent, two pounds five pence, three euros",
    "$1.2 million or $5k": "one point two million dollars or five thousand dollars",
    "$5-$10, 5 USD, $20/month": "five to ten dollars, five US dollars, twenty dollars per month",
    "a $5 bill for a 5 km run": "a five dollar bill for a five kilometer run",
    "5-10%, -5°C, 10 km/h": "five to ten percent, minus five degrees Celsius, ten kilometers per hour",
    "1 kg, 5 m, 3 in a row": "one kilogram, five meters, three in a row",
    "Add 5 lbs. of flour.": "Add five pounds of flour.",
    "the 12th, 20th and 101st": "the twelfth, twentieth and one hundred first",
    "3/4 cup, 2 1/2 hours, 8/10": "three quarters cup, two and a half hours, eight out of ten",
    "In 1999 we had 1999 apples": "In nineteen ninety-nine we had one thousand nine hundred ninety-nine apples",
    "the 1990s, 1905-2005": "the nineteen nineties, nineteen oh five to two thousand five",
    "3/8/2025 or 2025-03-08": "March eighth, twenty twenty-five or March eighth, twenty twenty-five",
    "25/12/2024": "December twenty-fifth, twenty twenty-four",
    "Jan. 5 or 6 March": "January fifth or the sixth of March",
    "At 9 a.m. Then 14:05, 10:00-11:30": "At nine AM. Then fourteen oh five, ten o'clock to eleven thirty",
    "Call (555) 123-4567": "Call five five five, one two three, four five six seven",
    "Your PIN is 4821.": "Your PIN is four eight two one.",
    "Dr. Lee of 12 Main St. vs. Mr. Ng, etc.": "Doctor Lee of twelve Main Street versus Mister Ng, et cetera.",
    "World War II, Henry VIII and I": "World War two, Henry the eighth and I",
    "GPT-4, mp3, C++, Python 3.11": "GPT-four, mp three, C plus plus, Python three point eleven",
    "x^2 + y = 10, 5 - 3 = 2": "x squared plus y equals ten, five minus three equals two",
    "In March 5 people left.": "In March five people left.",
    'It is 15" or 20 sq ft': "It is fifteen inches or twenty square feet",
    "5 tomatoes, 2 avocados": "five tomatoes, two avocados",
    "Open Mon-Fri until 5pm. 100s of 10 000": "Open Monday to Friday until five PM. hundreds of ten thousand",
    "Order 3f9a2c1": "Order three f nine a two c one",
    "José paid $5 at the café.": "José paid five dollars at the café.",
    "Drive 5 mi": "Drive five miles",
    "Los Angeles: 25°C": "Los Angeles: twenty-five degrees Celsius",
    "Boil 2 L of H₂O": "Boil two liters of H two O",
    "10⁶, 10⁻³, x⁴, 5²": (
        "ten to the power of six, ten to the power of minus three, x to the power of four, five squared"
    ),
    "1/2 tsp, ¾ lb, 1½ hrs": "one half teaspoon, three quarters pound, one and a half hours",
    "2 1/2 oz. of it": "two and a half ounces of it",
    "the 5-km run, my 10-min walk": "the five kilometer run, my ten minute walk",
    "2h30m, 1h 15m, 5m 1s": "two hours thirty minutes, one hour fifteen minutes, five minutes one second",
    "5m people": "five million people",
    "3,50 € or €1.234,56": "three euros fifty cents or one thousand two hundred thirty-four euros fifty-six cents",
    "$-5 or ₹1,00,000": "minus five dollars or one hundred thousand rupees",
    "Please order 200 more.": "Please order two hundred more.",
    "I said no. 5 people left.": "I said no. five people left.",
    "It is on Elm Dr. He saw Dr. No.": "It is on Elm Drive. He saw Doctor No.",
    'Say "hi 5" to the 55" TV': 'Say "hi five" to the fifty-five inches TV',
    "Rated 4.5/5": "Rated four point five out of five",
    "Call 1-800-FLOWERS": "Call one, eight zero zero-FLOWERS",
    "The answer is [42], they say [3].": "The answer is forty-two, they say.",
    "The word 你好 has 2 characters.": "The word 你好 has two characters.",
}
CHINESE = {
    "2025年3月8日，气温-5℃。": "二零二五年三月八日，气温零下五摄氏度。",
    "啊，呃，好的。": "啊，呃，好的。",
    "2个人，第2名，2月2日，下午2:05": "两个人，第二名，二月二日，下午两点零五分",
    "有10，15，110，1010，20000，100200": "有十，十五，一百一十，一千零一十，两万，十万零二百",
    "价格¥3.50，$20，2.5亿，30元/斤": "价格三点五元，二十美元，二点五亿，三十元每斤",
    "涨了5-10%，要2-3天，时速60km/h": "涨了百分之五到百分之十，要两到三天，时速六十公里每小时",
    "2020-2025年，2025/3/8，2000年前": "二零二零到二零二五年，二零二五年三月八日，两千年前",
    "电话13812345678，验证码是0412": "电话幺三八幺二三四五六七八，验证码是零四幺二",
    "比分3:2，1/3，2*3=6": "比分三比二，三分之一，二乘三等于六",
    "我用GPT-4和v2.0.1版本": "我用GPT四和v二点零点一版本",
    'Turn "我有3个苹果" into English with 2 words.': 'Turn "我有三个苹果" into English with two words.',
    "第1章 开始\n他走了": "第一章 开始。\n他走了",
    "约有10⁶个，误差10⁻³": "约有十的六次方个，误差十的负三次方",
    "共１２３人": "共一百二十三人",
    "他有3只猫。He has 3 cats.": "他有三只猫。He has three cats.",
}
CHAT = {
    "## Plan": "Plan",
    "- **Buy** milk 🥛": "Buy milk",
    "set max_size to 2*3 [breath]": "set max_size to two times three [breath]",
    'See [the docs](https://example.org/a_(b) "A title of many more words") now.': "See the docs now.",
    "![A cat](cat.png) _is_ ~~not~~ `here` :) Great 👍🏽!": "A cat is not here Great!",
    "> Quoted[1][2]\n> twice.\n\n---\n\nEnd": "Quoted twice.\n\nEnd",
    "Steps:\n1. Go\n2. Come\n   back\n- [x] Done": "Steps:\none, Go.\ntwo, Come back.\nDone",
    "| Name | Price |\n|---|--:|\n| Tea | $1 |\n\nDone": "Name, Price.\nTea, one dollar.\n\nDone",
    "Run:\n```python\nx = a[i] * 2\n```\nDone": "Run:\n\nx equals a i times two.\n\nDone",
    '<a href="https://example.org" title="a b c d e f">Tom</a> &amp; <b>Jo</b><br>left': "Tom and Jo left",
    "**Title**\nName: Bob\nAge: 5\n✅ Paid\n✅ Sent": "Title.\nName: Bob.\nAge: five.\nPaid.\nSent",
    "1.第一步\n2、第二步": "一，第一步。\n二，第二步",
    "这是**重点**内容😀，详见[文档](https://example.org/中文)。": "这是重点内容，详见文档。",
    "<strong>So</strong> [laughter] [M][AY0][N][UW1][T]": "<strong>So</strong> [laughter] [M][AY0][N][UW1][T]",
    "报道[j][ǐ]予好评": "报道[j][ǐ]予好评",
    "Tick [x], pick [B], read a[i][j]": "Tick x, pick B, read a i j",
    "a<|endofprompt|>b": "a<|endofprompt|>b",
}
HIDDEN = {
    "hel\u200blo won\u00adder\u2060ful": "hello wonderful",
    "\ufeff1\u200b2\u00ad3\u200d4 cats": "one thousand two hundred thirty-four cats",
    "5\u00a0kg\tof 𝐛𝐨𝐥𝐝 ﬁgs\x00": "five kilograms of bold figs",
    "$3\r\nmillion, well-\r\nknown": "three million dollars, well-known",
    "\x1b[1;32mPassed\x1b[0m": "Passed",
    "今天\n天气": "今天天气",
    "He was paid for the whole of that long and bitter winter\n- a fortune - by\nJo.": (
        "He was paid for the whole of that long and bitter winter - a fortune - by Jo."
    ),
    "Then she\nsaid: come here, Mr.\nDarcy.": "Then she said: come here, Mister Darcy.",
    "It was\n12. Then": "It was twelve. Then",
}
ADDRESSES = {
    "See example.org/help or mail a.b@example.org. Use v2.0.1.": (
        "See example dot org slash help or mail a dot b at example dot org. Use version two point zero point one."
    ),
    "At <https://example.org/a_b/>.": "At example dot org slash a underscore b.",
    "Open src/main.py.": "Open src slash main dot py.",
    "Use 10.0.0.1:80": "Use one zero dot zero dot zero dot one port eighty",
    "请访问example.org/help。": "请访问example 点 org 斜杠 help。",
}
UNHARMED = [
    "Wir müssen 12 Äpfel kaufen.",
    "Am 3. Oktober 1990 war es 20,5 °C warm.",
    "12 Äpfel",
    "Das sind 5 km und 20 m².",
    "La Paz tiene 3 ríos.",
    "J'ai 3 chats et 2 chiens.",
    "Tengo 25 años. Compra 12 manzanas.",
    "Ho comprato 3 mele.",
    "У меня 3 кошки, 5% и $5.",
    "사과 3개를 샀어요.",
    "今日は3人です。",
    "2025年3月8日に行きます。東京駅10時。",
    "می\u200cخواهم 3 سیب",
    "मेरे पास 3 सेब हैं।",
]
CASES = ENGLISH | CHINESE | CHAT | HIDDEN | ADDRESSES | {text: text for text in UNHARMED}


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
