"""Numbers, money, dates, times, units and signs in Chinese."""

import re
import unicodedata

from cosyserve.text import tags
from cosyserve.text.addresses import ADDRESS, spell
from cosyserve.text.numerals import han_cardinal, han_digits, han_number
from cosyserve.text.quantities import CURRENCIES, CURRENCY, DASH, NUMBER, RAISED, SIGN, UNIT, UNITS, VULGAR
from cosyserve.text.rules import Match, after, before, keep, table

# What 两, not 二, counts.
_COUNTED = (
    " ?(?:[个個只隻条條张張本位名次件台辆輛种種家天周週岁歲倍块塊元角毛米斤克吨升杯瓶碗份双对套把间座篇首部场項项"
    "点點人口头匹棵朵颗粒根支片包箱遍趟句段页步秒万萬亿億千百款门节封盒袋轮类批架艘所]"
    "|年(?![级級])|小[时時]|分[钟鐘]|公[里斤]|[厘毫][米升克秒]|[美欧港日]元|英[镑里尺寸]|星期|平方|立方)"
)
_CODE_BEFORE = (
    "(?:电话|電話|手机|热线|拨打|致电|报警|传真|[号號编邮密证證][码碼]|"
    "邮编|[编尾单工学账帐卡班牌间房]号|房间|QQ|ID)(?:是|为)?[:： ]*"
)
_SIGNS = {"-": "负", "−": "负", "+": "正", None: ""}
_IN_ADDRESSES = {".": "点", "/": "斜杠", "@": "艾特", "-": "杠", "_": "下划线", ":": "冒号", "\\": "反斜杠"}
_IN_ADDRESSES |= {"?": "问号", "=": "等于", "&": "和", "#": "井号", "+": "加", "~": "波浪号", "%": "百分号"}
_SYMBOLS = {"+": "加", "−": "减", "*": "乘", "×": "乘", "÷": "除以", "=": "等于", "==": "等于", "≈": "约等于"}
_SYMBOLS |= {"≠": "不等于", "!=": "不等于", "≤": "小于等于", "<=": "小于等于", "≥": "大于等于", ">=": "大于等于"}
_SYMBOLS |= {"±": "正负", "√": "根号", "∞": "无穷大", "π": "派", "&": "和", "@": "艾特", "²": "的平方", "³": "的立方"}
_SYMBOLS |= dict.fromkeys(("→", "->", "=>", "⇒"), "到")


def _count(text: str) -> str:
    return "两" if text == "2" else han_number(text, True)


def _date(match: Match) -> str | None:
    month, day = int(match[3]), int(match[4])
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    return f"{han_digits(match[1])}年{han_cardinal(month)}月{han_cardinal(day)}日"


def _year(match: Match) -> str | None:
    """Unless it is a length of time, as in 2000年前."""
    if match[0].endswith("00") and (
        after(match, " ?年(?:[以之]?前|的?[历歷]史|多|之久)") or before(match, "[近约了达] ?")
    ):
        return None
    return "到".join(map(han_digits, re.findall(r"\d+", match[0])))


def _time(match: Match) -> str | None:
    hour, minute, second = (int(part or 0) for part in match.groups())
    if (
        hour > 24
        or before(match, r"(?:比分|比例|比率|比)[为是：: ]*")
        or after(match, " ?(?:战胜|获胜|击败|领先|不敌|的比)")
    ):
        return None
    words = f"{_count(str(hour))}点"
    if minute or second:
        words += f"{'零' * (0 < minute < 10)}{han_cardinal(minute)}分"
    return words + (f"{han_cardinal(second)}秒" if second else "")


def _groups(match: Match) -> str:
    return "加" * match[0].startswith("+") + "，".join(han_digits(part, "幺") for part in re.findall(r"\d+", match[0]))


def _code(match: Match) -> str | None:
    named = before(match, _CODE_BEFORE) and not after(match, _COUNTED)
    room = len(match[0]) < 5 and after(match, " ?(?:号?房间|室|高校|工程|大学|院校)")
    return (
        _groups(match) if named or room or (len(match[0]) < 5 and before(match, r"(?<![A-Za-z])[A-Z]{1,2}")) else None
    )


def _money(match: Match) -> str:
    amounts = [re.sub(r"(\.\d*?)0+$", r"\1", amount) for amount in (match["amount"], match["upper"]) if amount]
    scale = (match["scale"] or "").strip()
    scale = {"k": "千", "K": "千", "w": "万", "M": "百万"}.get(scale, scale)
    name = "" if after(match, " ?(?:[美欧日港]?元|块)") else CURRENCIES[match["currency"]].chinese
    return _SIGNS[match["sign"]] + "到".join(_count(amount.rstrip(".") or "0") for amount in amounts) + scale + name


def _measure(match: Match) -> str:
    name, sign = UNITS[match["unit"]].chinese, _SIGNS[match["sign"]]
    amounts = [amount for amount in (match["amount"], match["upper"]) if amount]
    if name.endswith("分之"):
        return sign + "到".join(name + han_number(amount, True) for amount in amounts)
    if sign == "负" and name.endswith("氏度"):
        sign = "零下"
    per = f"每{UNITS[match['per']].chinese}" if match["per"] else ""
    return sign + "到".join(map(_count, amounts)) + name + per


def _dash(match: Match) -> str | None:
    if not before(match, rf"\d(?: ?[年月日号點点时分秒元岁万亿度天]| ?{UNIT})?"):
        return None
    return "减" if "-" in match[0] and after(match, r"[\d. ]+=") else "比" if before(match, r"比分\D{0,2}\d+") else "到"


def _number(match: Match) -> str:
    sign, counted = _SIGNS[match[1]], after(match, _COUNTED)
    if before(match, "第 ?"):
        return han_number(match[2], True).replace("两", "二")
    if sign == "负" and after(match, " ?(?:摄氏)?度"):
        sign = "零下"
    if (
        match[2] == "2"
        and (counted or after(match, rf"(?:{DASH}|到|至)\d{_COUNTED}"))
        and not before(match, "[A-Za-z]")
    ):
        return sign + "两"
    return sign + han_number(match[2], counted or after(match, " ?[月日号时分]"))


def _power(match: Match) -> str:
    return f"的{'负' * bool(match[1])}{han_number(unicodedata.normalize('NFKC', match[2]), True)}次方"


def _vulgar(match: Match) -> str:
    top, bottom = unicodedata.normalize("NFKC", match[0]).split("\u2044")
    return f"{han_number(bottom)}分之{han_number(top)}"


_RANGE = rf"(?P<amount>{NUMBER})(?:{DASH}{CURRENCY}?(?P<upper>{NUMBER}))?"
_SCALE = "(?P<scale> ?[百千]?[万萬亿億]+|[kKwM](?![A-Za-z]))?"
RULES = table(
    (tags.ANY, keep),
    (ADDRESS, lambda match: spell(match[0], _IN_ADDRESSES, han_digits)),
    (r"(?<=\n)(\d{1,3})(?:[.)](?= \S|[^\x00-\x7f])|、)", lambda match: f"{han_number(match[1])}，"),
    (r"(?<![\d.])(\d{4})([-/.])(\d\d?)\2(\d\d?)(?:日|T(?=\d)|(?!\d|[-/.]\d))", _date),
    (
        rf"(?<![\d.,])(?:1\d|2[01])\d\d(?:(?:{DASH}|[到至/])(?:\d\d){{1,2}})?(?= ?(?:年|[学财]年|赛季|届|级|款|版))",
        _year,
    ),
    (rf"(?<![\d.,])(?:19|20)\d\d{DASH}(?:19|20)\d\d(?!\d|{_COUNTED})", _year),
    (r"(?<![\d.])(?:0\d(?=年)|[5-9]0(?=后)|[01]0(?=后))", lambda match: han_digits(match[0])),
    (r"(?<![\d.:])(\d\d?)[:：]([0-5]\d)(?:[:：]([0-5]\d))?(?![\d:])", _time),
    (r"(?<=[点點时])0(\d)(?=分)", lambda match: "零" + han_digits(match[1])),
    (r"(?<![\d.])(?:\+\d\d[ -]?)?(?:1[3-9]\d(?:[ -]?\d{4}){2}|0\d{2,3}[ -]\d{7,8})(?![\d元])", _groups),
    (r"(?<![\d-])\d++(?:-\d++){2,}+", _groups),
    (r"(?<![\d.,])\d{3,}+(?![.,]\d)", _code),
    (
        r"(?<![\d.])(?:\d++(?:\.\d++){2,}+|(?:(?<=[vV])|(?<=Python ))\d++\.\d++)",
        lambda match: "点".join(map(han_digits if match[0].count(".") == 3 else han_number, match[0].split("."))),
    ),
    (rf"(?P<sign>{SIGN})?(?P<currency>{CURRENCY}) ?{_RANGE}{_SCALE}", _money),
    (rf"(?P<sign>{SIGN})?(?<![\d,]){_RANGE}{_SCALE} ?(?P<currency>{CURRENCY})(?! ?\d)", _money),
    (r"(?<![\d./])(\d{1,4})/(\d{1,4})(?![\d/]|\.\d)", lambda m: f"{han_number(m[2])}分之{han_number(m[1])}"),
    (f"[{VULGAR}]", _vulgar),
    (rf"(?<=\S) ?{DASH} ?(?=[-$€£¥]?\d)", _dash),
    (rf"(?P<sign>{SIGN})?(?<![A-Za-z\d,]){_RANGE} ?(?P<unit>{UNIT})(?:/(?P<per>{UNIT}))?", _measure),
    (r"(?<![\d.])(\d++\.\d*?)0+(?= ?(?:[美欧]?元|块))", lambda match: han_number(match[1].rstrip("."), True)),
    (rf"({SIGN})?({NUMBER})", _number),
    (r"(?<=[A-Za-z])-(?=\d)", ""),
    (r"(?<=\d)[:：](?=\d)", lambda match: "冒号" if before(match, r"\d\.\d+\.\d+") else "比"),
    (r"(?<=\d) ?x ?(?=\d)", "乘"),
    (r"(?<=[\d)]) / (?=[\d(])", "除以"),
    (r"\^(\d{1,4})", lambda match: {"2": "的平方", "3": "的立方"}.get(match[1]) or f"的{han_number(match[1])}次方"),
    (
        rf"/({UNIT})?",
        lambda m: "每" + (UNITS[m[1]].chinese if m[1] else "") if before(m, r"\d ?[^\d/，。]{1,3}") else None,
    ),
    (rf"(?:(?<=\d)|(?<=(?<![A-Za-z])[a-z]))(?![²³](?![{RAISED}]))(⁻)?([{RAISED}]{{1,3}})", _power),
    (r"(?<=[Cc])\+\+", "加加"),
    (r"==|[!<>]=|[-=]>|[+−*×÷=≈≠≤≥±√∞π&@²³→⇒]", lambda match: _SYMBOLS[match[0]]),
    (r"(?<= )[<>](?= )|[<>](?=\d)", lambda match: "小于" if match[0] == "<" else "大于"),
    (r"~(?=\d)", "约"),
    (r"[#~～<>\\←-⇿]+", " "),
    (r"[₀-₉①-⑳]", lambda match: han_number(unicodedata.normalize("NFKC", match[0])) + "，" * (match[0] >= "①")),
)
