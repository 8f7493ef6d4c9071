"""Numbers, money, dates, times, units and signs in Chinese."""

import re
import unicodedata
from decimal import Decimal

from cosyserve.text import tags
from cosyserve.text.addresses import ADDRESS, spell
from cosyserve.text.characters import HAN
from cosyserve.text.chinese_codes import CODES, COUNTED
from cosyserve.text.numerals import han_cardinal, han_digits, han_number
from cosyserve.text.quantities import CURRENCIES, CURRENCY, DASH, NUMBER, RAISED, SIGN, UNIT, UNITS, VULGAR
from cosyserve.text.rules import Match, after, before, earlier, keep, table

_WON = (
    "[战险大小完力获取惜告]胜|[击打惨惜完]?败|不敌|[战踢打逼][平成]|领先|落后|[惜告惨]?负于?|输给|[赢胜]|绝杀|逆转|淘汰|横扫|"
    "力克|轻取|拿下|夺冠|晋级|平局|结束比赛|的比"
)
_SCORE = r"(?:比分|比例|比率|战绩|大比分|战成|打成|扳成|比)\D{0,4}"
_DATED = "日期|时间|定[在于]|截[止至]|(?<![等大小高低多少当近])于|有效期"
_ROMAN = ("I", "II", "III", "IV", "V", "VI")
_LETTERED = {
    "t": ("吨", "[重载产]|排放"),
    "K": ("开尔文", "温度[^，。]*$"),
    "x": ("倍", "提[升高速]|快了?|放大|变焦|加速"),
    "bp": ("个基点", "率|息|LPR"),
}
_SIGNS = {"-": "负", "−": "负", "+": "正", None: ""}
_IN_ADDRESSES = {".": "点", "/": "斜杠", "@": "艾特", "-": "杠", "_": "下划线", ":": "冒号", "\\": "反斜杠"}
_IN_ADDRESSES |= {"?": "问号", "=": "等于", "&": "和", "#": "井号", "+": "加", "~": "波浪号", "%": "百分号"}
_SYMBOLS = {"+": "加", "−": "减", "*": "乘", "×": "乘", "÷": "除以", "=": "等于", "==": "等于", "≈": "约等于"}
_SYMBOLS |= {"≠": "不等于", "!=": "不等于", "≤": "小于等于", "<=": "小于等于", "≥": "大于等于", ">=": "大于等于"}
_SYMBOLS |= {"∠": "角", "⊥": "垂直于", "∥": "平行于"}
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
        after(match, " ?年(?:[以之]?前|的?[历歷]史|多|之久)") or before(match, "[近约了达有] ?")
    ):
        return None
    return "到".join(map(han_digits, re.findall(r"\d+", match[0])))


def _lifetime(match: Match) -> str | None:
    """Or a dynasty's, in brackets after its name."""
    first, last = int(match[1]), int(match[2])
    dated = (
        0 < last - first < 420
        and (first % 10 or last % 10)
        and not before(match, "(?:[值围分价数率号码页间]|正常)[（(]")
    )
    return f"{han_digits(match[1])}到{han_digits(match[2])}" if dated else None


def _early_year(match: Match) -> str | None:
    era = before(match, rf"(?:公元前?|[（(]前|年?{DASH}前|[至到]前) ?") and after(match, rf" ?年|{DASH}|[)）]")
    when = before(
        match, rf"(?:[生卒建始死立亡]于|[朝宋唐汉晋隋]于|发生[在于]|自|[于自]\d{{3}}年\D{{0,4}}(?:[至到]|{DASH})) ?"
    ) and after(match, "年(?![以之]?前|间|的历史)")
    return han_digits(match[0]) if (era or when) and not match[0].endswith("00") else None


def _time(match: Match) -> str | None:
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    if hour < 4 and not match[4] and earlier(match, "(?:比例|配比|粉水比|稀释)[^，。]{0,4}$"):
        return None
    if (
        match[3]
        and not match[4]
        and before(match, r"(?:成绩|纪录|用时|耗时|时长|倒计时|跑[出进]|完赛)(?:[是为了：]|停在了?|还[剩有])? ?")
    ):
        return f"{_count(str(hour))}小时" * bool(hour) + f"{han_cardinal(minute)}分{han_cardinal(second)}秒"
    if hour > 24 or before(match, r"(?:比分|比例|比率|比)[为是：: ]*") or after(match, f" ?(?:{_WON})"):
        return None
    half = {"a": "上午", "p": "下午" if hour % 12 < 6 else "晚上", "": ""}[(match[4] or "").lower()]
    words = f"{half}{_count(str(hour))}点"
    if minute or second:
        words += f"{'零' * (0 < minute < 10)}{han_cardinal(minute)}分"
    return words + (f"{han_cardinal(second)}秒" if second else "")


def _month(match: Match) -> str | None:
    if after(match, rf"{COUNTED}|赛季|[学财]年| ?{UNIT}") or before(match, "[¥$] ?"):
        return None
    if match[2] == "." and len(match[3]) == 1 and not (earlier(match, _DATED) or after(match, DASH)):
        return None
    return f"{han_digits(match[1])}年{han_cardinal(int(match[3]))}月"


def _day(match: Match) -> str | None:
    """3/15 or 3.15, where the words around show that it is no fraction. Or a card's last month."""
    month, day = int(match[1]), int(match[3])
    if match[2] == "/" and len(match[1]) == 2 and day > 23 and before(match, r"有效期\D{0,3}"):
        return f"二零{han_digits(match[3])}年{han_cardinal(month)}月"
    cued = before(match, rf"(?:{_DATED}|[周期][一二三四五六日天])[为是至到：:，（( ]*(?:[\d./]+(?:{DASH}|至|到))?")
    cued = (
        cued
        or (match[2] == "/" and month > 1 and day > 12 and not earlier(match, "[=占]|概率|比例|分数|得分"))
        or (match[1][0] == "0" and len(match[3]) == 2)
        or after(
            match,
            r"[ （(]?(?:[上下中]午|[早晚]上|周[一二三四五六日]|星期|当天|\w{2}节"
            r"|开[始学售业]|到期|截止|起[，。]|之?前[，。发到送完]|[号日])",
        )
    )
    if not (cued and 1 <= day <= 31) or after(match, rf"(?! ?周[一二三四五六日]| ?星期){COUNTED}| ?{UNIT}|的"):
        return None
    return f"{han_cardinal(month)}月{han_cardinal(day)}" + "日" * (not after(match, "[号日]"))


def _short_year(match: Match) -> str | None:
    dated = before(match, r"生于|[建始]于|早在|那是") or after(
        match, r"年(?:出?生|注销|[开买]的|的?时候|毕业|入[学职]|\d\d?月|[春夏秋冬底初])"
    )
    opens = before(match, "(?:^|[\n。，！？我你他她是从])") and after(match, "年(?:[来去下]的|的(?:洪水|世界杯|春晚))")
    return han_digits(match[0]) if (dated or opens) and not before(match, "[花用]了") else None


def _score(match: Match) -> str | None:
    first, second = int(match[1]), int(match[2])
    if before(match, "满 ?"):  # a discount
        return f"{han_cardinal(first)}减{han_cardinal(second)}"
    counted = after(match, rf"{COUNTED}| ?{UNIT}| ?[=号月日]")
    cued = after(match, f" ?(?:{_WON})") or (before(match, f"{_SCORE}|以 ?") and not counted)
    played = not counted and earlier(match, "[队赛局盘场]|点球" if first >= second else r"[局盘场节] ?$|比分")
    played = played or (not counted and before(match, r"以 ?(?:\d\d?[-–]\d\d?[、，])+"))
    return f"{han_cardinal(first)}比{han_cardinal(second)}" if cued or played else None


def _path(match: Match) -> str | None:
    """A way through menus, and no comparison."""
    worded = before(match, rf"(?:[{HAN}”」】]|[A-Za-z]{{2}})") and after(match, rf"[{HAN}“「【]|[A-Za-z][A-Za-z-]")
    return (
        "，"
        if worded and earlier(match, "打开|进入|点[击开“「【]|选择|前往|依次|设置|菜单|路径|[在到][“「【]|我的")
        else None
    )


def _thousands(match: Match) -> str:
    amounts = (amount for amount in (match[1], match[3]) if amount)
    if match[4] == "w":
        return "到".join(map(_count, amounts)) + "万"
    return "到".join(han_number(f"{float(amount) * 1000:.0f}", True) for amount in amounts)


def _money(match: Match) -> str:
    amounts = [re.sub(r"(\.\d*?)0+$", r"\1", amount) for amount in (match["amount"], match["upper"]) if amount]
    scale = (match["scale"] or "").strip()
    scale = {"k": "千", "K": "千", "w": "万", "M": "百万"}.get(scale, scale)
    if scale == "B":
        amounts, scale = [format((Decimal(one.replace(",", "")) * 10).normalize(), "f") for one in amounts], "亿"
    name = "" if after(match, " ?(?:[美欧日港]?元|块)") else CURRENCIES[match["currency"]].chinese
    return _SIGNS[match["sign"]] + "到".join(_count(amount.rstrip(".") or "0") for amount in amounts) + scale + name


def _measure(match: Match) -> str:
    name, sign = UNITS[match["unit"]].chinese, _SIGNS[match["sign"]]
    amounts = [amount for amount in (match["amount"], match["upper"]) if amount]
    if name.endswith("分之"):
        if sign == "正" and before(match, f"(?![是为率幅])[{HAN}] ?"):
            sign = "增长" if before(match, "[同环]比 ?") else "加"
        return sign + "到".join(name + han_number(amount, True) for amount in amounts)
    if sign == "负" and name.endswith("氏度"):
        sign = "零下"
    per = f"每{UNITS[match['per']].chinese}" if match["per"] else ""
    words = ("到零上" if sign == "零下" else "到").join(map(_count, amounts))
    return sign + ("二" if words == "两" and name.endswith("氏度") else words) + name + per


def _lettered(match: Match) -> str | None:
    """A letter that is a unit where the sentence shows it."""
    name, cue = _LETTERED[match[3].replace("BP", "bp")]
    return _count(match[1]) + match[2] + name if earlier(match, cue) else None


def _minutes(match: Match) -> str:
    """Or a height in feet and inches."""
    first, second = ("英尺", "英寸") if earlier(match, "身高") else ("分", "秒")
    return f"{_count(match[1])}{first}{han_number(match[2], True)}{second}"


def _floor(match: Match) -> str | None:
    """Or else it is a seat."""
    return (
        f"{han_number(match[1])}楼"
        if before(match, "(?:广场|大厦|中心|商场|百货|[栋馆城楼]|[A-Z]座|(?<!座位)位于) ?")
        else None
    )


def _rating(match: Match) -> str | None:
    rated = "." in match[1] or before(match, "评分[为是：:]? ?")
    return f"{han_number(match[1])}分，满分{han_number(match[2])}分" if rated else None


def _angle(match: Match) -> str:
    return "".join(han_number(part, True) + name for part, name in zip(match.groups(), "度分秒", strict=True) if part)


def _dash(match: Match) -> str | None:
    if (
        "-" in match[0]
        and before(match, r"(?<![A-Za-z])[a-z]|[)）²³]")
        and (earlier(match, "=|方程") or after(match, r"[\w ]+[=<>]"))
    ):
        return "减"
    if not before(match, rf"\d(?: ?[年月日号點点时分秒元岁万亿度天]| ?{UNIT})?"):
        return None
    return "减" if "-" in match[0] and after(match, r"[\d. ]+(?:=|等于)") else "到"


def _number(match: Match) -> str:
    sign, counted = _SIGNS[match[1]], after(match, rf"{COUNTED}|[室房]\d[厅卫]|居室|[厅卫](?![A-Za-z生])")
    if before(match, "第 ?") or (len(match[2]) == 3 and match[2][0] != "0" and after(match, "号")):
        return han_number(match[2], True).replace("两", "二")
    if sign == "正" and before(match, f"[{HAN}]") and not before(match, "[是为温度]"):
        sign = "加"
    if sign == "负" and after(match, " ?(?:摄氏)?度"):
        sign = "零下"
    if match[2] == "2" and (counted or after(match, rf"(?:{DASH}|到|至)\d{COUNTED}")) and not before(match, "[A-Za-z]"):
        return sign + ("二" if after(match, "段") and re.search("奶粉", match.string) else "两")
    return sign + han_number(match[2], counted or after(match, " ?[月日号时分]"))


def _slashed(match: Match) -> str:
    if after(match, " ?mmHg") or before(match, r"血压\D{0,6}"):
        return f"{han_number(match[1])}，{han_number(match[2])}"
    return f"{han_number(match[2])}分之{han_number(match[1])}"


def _roman(match: Match) -> str | None:
    numbered = before(match, "第") or (match[0] != "V" and after(match, "[型期级类度]"))
    return han_cardinal(_ROMAN.index(match[0]) + 1) if numbered else None


def _power(match: Match) -> str:
    return f"的{'负' * bool(match[1])}{han_number(unicodedata.normalize('NFKC', match[2]), True)}次方"


def _vulgar(match: Match) -> str:
    top, bottom = unicodedata.normalize("NFKC", match[0]).split("\u2044")
    return f"{han_number(bottom)}分之{han_number(top)}"


_RANGE = rf"(?P<amount>{NUMBER})(?:{DASH}{CURRENCY}?(?P<upper>{NUMBER}))?"
_SCALE = "(?P<scale> ?[百千]?[万萬亿億]+|[kKwMB](?![A-Za-z]))?"
RULES = (
    *table(
        (tags.ANY, keep),
        (ADDRESS, lambda match: spell(match[0], _IN_ADDRESSES, han_digits)),
        (r"(?<=\n)(\d{1,3})(?:[.)](?= \S|[^\x00-\x7f])|、)", lambda match: f"{han_number(match[1])}，"),
        (r"(?<![\d.])(\d{4})([-/.])(\d\d?)\2(\d\d?)(?:日|T(?=\d)|(?!\d|[/.]\d|-(?!\d{4}\.)\d))", _date),
        (r"(?:(?<=[年版]（)|(?<=[年版]\()|(?<=〔))(?:1\d|20)\d\d(?=[)）〕])", lambda match: han_digits(match[0])),
        (
            rf"(?<![\d.,])(?:1\d|2[01])\d\d(?:(?:{DASH}|[到至/])(?:\d\d){{1,2}})?"
            rf"(?= ?(?:年|[学财]年|赛季|届|级|款|版))",
            _year,
        ),
        (rf"(?<![\d.,])(?:1\d(?!00)|20|19)\d\d{DASH}(?:1\d(?!00)|20|19)\d\d(?!\d|{COUNTED})", _year),
        (r"(?<=(?<![格价金额])从)(?:1[6-9]|20)(?!00|99)\d\d到(?:1[6-9]|20)(?!00|99)\d\d(?=[，。])", _year),
        (rf"(?<=[{HAN}][（(])(\d{{3}})年?[?？]? ?{DASH}{{1,2}} ?(\d{{3,4}})(?=年?[?？]?[)）])", _lifetime),
        (r"(?<![\d.,])\d{3}(?!\d)", _early_year),
        (rf"(?<=[\d年]){DASH}(?=(?:前|公元前?|约)\d)", "到"),
        (r"(?<![\d.])(?:1[0-2]|[1-9])[·•](?:[12]\d|3[01])(?!\d)", lambda m: han_digits(re.sub(r"\D", "", m[0]))),
        (rf"(?<=\d[米秒])\d\d(?![\d.]|{COUNTED}| ?{UNIT})", lambda match: han_digits(match[0])),
        (r"(?<![\d.])(1[4-9][05])/(\d{2,3})(?=[ABY](?![A-Za-z]))", lambda m: "，".join(map(han_number, m.groups()))),
        (r"(?<![\d.])(?:0\d(?=年)|[5-9]0(?=后)|[01]0(?=后))", lambda match: han_digits(match[0])),
        (r"(?<![\d.:])(\d\d?)[:：]([0-5]\d)(?:[:：]([0-5]\d))?(?![\d:])(?: ?([AaPp])\.?[Mm]\.?(?![A-Za-z]))?", _time),
        (r"(?<=[点點时])0(\d)(?=分)", lambda match: "零" + han_digits(match[1])),
        (r"(?<=[²³])[-+](?=\d)", lambda m: None if before(m, "m[²³]") else "加" if m[0] == "+" else "减"),
        (r"(?<![\d.,/-])((?:19|20)\d\d)([-/.])(0?[1-9]|1[0-2])(?![\d/]|\.\d|-\d\d?(?!\d))月?", _month),
        (r"(?<=\d-)((?:19|20)\d\d)([/.])(0?[1-9]|1[0-2])(?![\d/]|\.\d)月?", _month),
        (
            r"(?<![\d./-])(0[1-9]|1[0-2])/((?:19|20)\d\d)(?![\d/])",
            lambda m: f"{han_digits(m[2])}年{han_number(m[1], True)}月",
        ),
        (r"(?<![\d./-])(0[1-9])(-)(\d\d)(?![\d/-])", _day),
        (r"(?<![\d./])(0?[1-9]|1[0-2])([/.])(\d\d?)(?![\d/]|\.\d)", _day),
        (r"(?<![\d.])(?:[5-9]|[12](?=\d年(?:[开买]的|注销|入[学职]|毕业)))\d(?=年)", _short_year),
        (r"(?<![\d.:-])(\d{1,3}) ?[-–] ?(\d{1,3})(?![\d-]|[.:]\d)", _score),
    ),
    *CODES,
    *table(
        (r"(?<![\dA-Za-z.])(\d{1,3}(?:\.\d\d?)?)(?:([kw]?)[-~～](\d{1,3}(?:\.\d\d?)?))?([kw])(?![A-Za-z])", _thousands),
        (r"(?<=(?<![A-Za-z])[BCOP])2(?=[BCOP](?![A-Za-z\d]))", " to "),
        (r"(?<![\d.])(\d{1,3})° ?(\d\d?)[′'](?: ?(\d\d?(?:\.\d+)?)[″\"])?", _angle),
        (r"(?<![\d.])(\d\d?)['′’](\d\d)[\"″”]", _minutes),
        (r"(?<![\d.])(\d(?:\.\d\d?)?)/(10|5|4)(?:\.0)?(?![\d./])分?", _rating),
        (
            r"(?<![\d.])(\d{2,4})M(?![A-Za-z])",
            lambda m: (
                f"{_count(m[1])}兆"
                if earlier(m, "宽带|带宽|网速|流量|光纤") or after(m, "的?(?:宽带|带宽|流量|光纤)")
                else None
            ),
        ),
        (
            r"(?<![\dA-Za-z.])(\d{1,3}(?:\.\d)?) ?A(?![A-Za-z\d班级]|认证)",
            lambda m: (
                f"{_count(m[1])}安"
                if earlier(m, "电流|插座|空开|\\dV") or after(m, "的?(?:电流|插座|空开|快充)")
                else None
            ),
        ),
        (
            r"(?i:No)\.(\d\d?)(?!\d)",
            lambda m: (
                f"第{han_number(m[1])}"
                if earlier(m, "排[名行]|榜|销量|全[国球网]") or m[1] == "1"
                else f"{han_number(m[1])}号"
            ),
        ),
        (rf"(?<=[{HAN}]) ?(?i:vs)\.? ?(?=[{HAN}])", "对"),
        (r"(?<=(?<![A-Za-z])[fF])/(?=\d)", ""),  # a lens's stop
        (r"(?<=GB)/(?=T)", " "),
        (r"(?<![\d.])((?:1[89]|20)\d0)s(?![A-Za-z])", lambda m: None if m[1] == "1800" else f"{han_digits(m[1])}年代"),
        (r"(?<![\d.])([1-9])\.?([1-9])(?=折)", lambda match: han_digits(match[0])),
        (r"(?<![A-Za-z])N[Oo]\. ?(?=\d{3})", "编号"),
        (r"(?<![\d./])([2-69]|12)/([248])(?=拍)", lambda match: han_number(match[2]) + han_number(match[1])),
        (r"(?<![\d./])\d\d?(?:/\d\d?){2}(?=的?战绩)", lambda m: "杠".join(map(han_number, m[0].split("/")))),
        (r"(?<![A-Za-z])(?i:lv)\.?(\d{1,3})(?!\d)", lambda match: f"{han_number(match[1])}级"),
        (r"(?<=LPR) ?[-+] ?(?=\d)", lambda match: "加" if "+" in match[0] else "减"),
        (rf"(?<![\dA-Za-z.])({NUMBER})(万?) ?(t|K|x|BP|bp)(?![A-Za-z\d]| ?[-+=×*/<>]| \d)", _lettered),
        (r"(?<=(?<![A-Za-z])[CF])#", " sharp"),
        (r"(?<=[年月])/(?=\d+万?公里)", "或"),
        (r"(?<![A-Za-z])Op\. ?(\d{1,3})", lambda match: f"作品{han_number(match[1])}号"),
        (r"(?<![\dA-Za-z.])(\d\d?)F(?![A-Za-z\d])", _floor),
        (r"(?<![\d.])(\d\d?(?:\.\d)?)% ?(?i:vol)", lambda match: f"{han_number(match[1])}度"),
        (r"(?<![\d.])7 ?[×x*] ?24(?!\d)", "七乘二十四"),
        (
            r"(?<![\d.])(\d\d?)h ?(\d\d?)m(?:in)?(?![A-Za-z])",
            lambda m: f"{_count(m[1])}小时{han_number(m[2], True)}分钟",
        ),
        (rf"(?P<sign>{SIGN})?(?P<currency>{CURRENCY}) ?{_RANGE}{_SCALE}", _money),
        (rf"(?P<sign>{SIGN})?(?<![\d,]){_RANGE}{_SCALE} ?(?P<currency>{CURRENCY})(?! ?\d)", _money),
        (r"(?<![\d./])(\d{1,4})/(\d{1,4}|10{4,8})(?![\d/]|\.\d)", _slashed),
        (
            rf"(?<=[\d万亿{RAISED}]) ?({UNIT})",
            lambda m: (
                UNITS[m[1]].chinese
                if before(m, rf"\d/\d+|[万亿]|10(?:\^-?\d+|⁻?[{RAISED}]+)") and m[1] != "%"
                else None
            ),
        ),
        (rf"(?<![A-Za-z])(?:{'|'.join(_ROMAN)})(?![A-Za-z])", _roman),
        (f"[{VULGAR}]", _vulgar),
        (rf"(?<=\S) ?{DASH} ?(?=[-$€£¥]?\d)", _dash),
        (
            rf"(?P<sign>{SIGN})?(?<![A-Za-z\d,])(?<![A-Z]{{3}}-){_RANGE} ?(?P<unit>{UNIT})(?:/(?P<per>{UNIT}))?",
            _measure,
        ),
        (r"(?<![\d.,])([\d,]++\.\d*?)0+(?= ?(?:[美欧]?元|块))", lambda match: han_number(match[1].rstrip("."), True)),
        (rf"({SIGN})?({NUMBER})", _number),
        (r"(?<=[A-Za-z])-(?=\d)", ""),
        (r"(?<=\d)[:：∶](?=\d)", lambda match: "冒号" if before(match, r"\d\.\d+\.\d+") else "比"),
        (r"(?<=\d) ?x ?(?=\d)", "乘"),
        (r"(?<=[\d)]) / (?=[\d(])", "除以"),
        (r"\^(\d{1,4})", lambda match: {"2": "的平方", "3": "的立方"}.get(match[1]) or f"的{han_number(match[1])}次方"),
        (
            rf"/({UNIT})?",
            lambda m: (
                "每" + (UNITS[m[1]].chinese if m[1] else "")
                if before(m, r"\d ?[^\d/，。]{1,3}(?:/[^\d/，。]{1,2})?|[¥$€£][\d,.]+[kw万]?|\^\d+ ?[a-z]{0,2}")
                else None
            ),
        ),
        (rf"(?:(?<=\d)|(?<=(?<![A-Za-z])[a-z]))(?![²³](?![{RAISED}]))(⁻)?([{RAISED}]{{1,3}})", _power),
        (r"\^([a-z])(?![A-Za-z])", lambda match: f"的{match[1]}次方"),
        (r"(?<=[Cc])\+\+", "加加"),
        (
            r"\+(?=[，。；！]|$)",
            lambda match: "以上" if before(match, rf"\d{UNIT}") and not before(match, r"\d[kw]") else None,
        ),
        (r"(?<=[\dkw万])\+(?![\dA-Za-z(（ ])", lambda match: "加" if before(match, r"[A-Z]\d+") else "多"),
        (r"(?<=[\da-z)])-(?=[a-z](?![A-Za-z]))", lambda match: None if before(match, "[A-Za-z]{2}") else "减"),
        (r" ?(?:[>›»→]|->)(?!=) ?", _path),
        (r"(?<=\d)★", "星"),
        (r"==|[!<>]=|[-=]>|[+−*×÷=≈≠≤≥±√∞π&@²³→⇒∠⊥∥]", lambda match: _SYMBOLS[match[0]]),
        (
            r"(?<= )[<>](?= )|[<>](?= ?[-\d])|(?<=[\da-z])[<>](?=[a-z](?![A-Za-z>]))",
            lambda match: "小于" if match[0] == "<" else "大于",
        ),
        (r"~(?=\d)", "约"),
        (r"[#~～<>\\←-⇿]+", " "),
        (r"[₀-₉①-⑳]", lambda match: han_number(unicodedata.normalize("NFKC", match[0])) + "，" * (match[0] >= "①")),
    ),
)
