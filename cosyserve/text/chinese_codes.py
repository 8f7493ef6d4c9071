"""Digits that are no amount in Chinese: a telephone's keys and numbers, codes, and the names of things."""

import re

from cosyserve.text.keys import KEYS, MASKED, is_masked, pressed
from cosyserve.text.numerals import han_digits, han_number
from cosyserve.text.quantities import CURRENCY, DASH, UNIT
from cosyserve.text.rules import Match, after, before, earlier, table

# What 两, not 二, counts.
COUNTED = (
    " ?(?:[个個只隻条條张張本位名次件台辆輛种種家天周週岁歲倍块塊元角毛米斤克吨升杯瓶碗份双对套把间座篇首部场項项"
    "点點人口头匹棵朵颗粒根支片包箱遍趟句段页步秒万萬亿億千百款门节封盒袋轮类批架艘所笔夜册卷笼勺滴针枚幅栏尺寸]"
    "|[票声桶罐筒串束捆堆顿餐盘株扇盏顶副剂例宗户圈]|晚(?!会)|下(?=[，。！？就即])|发(?=[子炮])|单(?![元号位人])"
    "|年(?![级級])|小[时時]|分(?![之机店公])|公[里斤]|[厘毫][米升克秒]|[美欧港日]元|英[镑里尺寸]|星期|平方|立方)"
)
_MEASURED = (
    rf"(?! ?(?:人工|点击|周[一二三四五六末]|本人|部门)){COUNTED}"
    rf"| ?(?:{UNIT}|{CURRENCY}|[多余字分户票股步+]|积分|左右|以[上下内])"
)
_CODES = (
    "电话|電話|手机|手機|座机|分机|热线|熱線|专线|客服|传真|[拨撥]打?|致[电電]|呼叫|[报火匪]警|急救|输入|口令|邮编|订单|工单|快递|"
    "记一下|尾数|末尾|结尾|那?串数字|端口|房间|No[.]|QQ|ID|PIN|[后後末前][三四五六3-6]位(?:数字?)?|(?<![尺数页起筹])[码碼]|(?<![\\d一二三四五六七八九十])[号號]"
)
_NAMED = rf"(?:{_CODES})(?:的?是不是|[的就]?是否?|[为為]|改[为成]|请?打)?[:： “「【(（]*"
# After these, 本月 or 支付 is no counter.
_SURE = (
    r"(?:[尾单單卡账帐编工学户表证案病]号|尾数|末尾|(?:验证|密|取件|取货|号)码|[后後末][四六46]位)"
    r"(?:是不是|就?是|[为為])?[:： ]*"
)
_AMOUNT = r"(?:[=共约达了有到至]|等于|(?:[额价数计量款入薪费]|面积|人口|工资)(?:是|为)?)[:： ]*"
_HOW_MANY = (
    "[额价费款薪税量率值]|总|共|合计|人[口数]|面积|工资|收入|积分|里程|海拔|播放|粉丝|点赞|结果|答案|平方|[加减乘除]|"
    "表底|读数|分数|成绩|[涨降花剩存欠扣交付卖买考]|点位|指数|步数|利润|奖金|[高长宽深重]度?[是为]"
)
_SERVICE = r"11[0249]|12[02]|999|12[1-3]\d\d|9[56]\d{3}|100[01]0|10086"  # numbers that everyone knows
_PLATE = (
    "(?<=[京津沪渝冀豫云辽黑湘皖鲁新苏浙赣鄂桂甘晋蒙陕吉闽贵粤青藏川宁琼])"
    r"[A-Z][· ]?(?=[A-Z]{0,2}\d)[A-Z\d]{5,6}(?![A-Za-z\d])"
)
_NAME = r"985|211|996|618|315|40[134]|50[234]"
_SLOGAN = "接受|实行|拒绝|反对|天天|今年|去年"  # what leads up to one of those
_ENTERED = r"(?:[先再请上]输|[您\d]转|按下了?|错误|chmod|(?:数字|位数)，(?:比如|例如)|[号码]最后是(?:\d+还是)?) ?"
_LETTERS = r"(?<![A-Za-z\d.-])(?=[A-Z\d-]{6})[A-Z\d]{1,24}+(?:-[A-Z\d]{1,16}+){0,6}(?![a-z]|[.:]\d)"


def _spelled(code: str) -> str:
    return "加" * code.startswith("+") + "，".join(han_digits(part, "幺") for part in re.findall(r"\d+", code))


def _groups(match: Match) -> str:
    return _spelled(match[0])


def _abroad(match: Match) -> str | None:
    return _groups(match) if sum(map(str.isdigit, match[0])) > 8 else None


def _keys(match: Match) -> str | None:
    if not pressed(match):
        return None
    words = "".join({"*": "星号", "#": "井号"}.get(key) or han_digits(key, "幺") for key in match[0])
    return words.removesuffix("号") if after(match, '[”"]? ?[号號]') else words


def _masked(match: Match) -> str | None:
    if not is_masked(match):
        return None
    first = f"{_spelled(match['first'])}，" if match["first"] else ""
    return first + "尾号" * (not before(match, "尾[号號][为是]?")) + _spelled(match["last"])


def _is_amount(match: Match) -> bool:
    reckoned = after(match, " ?(?:[加减乘除比]|的[平立倍因约]|[-+/~～—–]|一[年月天个晚次])")
    return reckoned or before(match, _AMOUNT) or earlier(match, f"(?:{_HOW_MANY})[^。]{{0,16}}$")


def _is_code(match: Match) -> bool:
    code = match[0]
    if code.endswith("0") and after(match, rf"{DASH}[1-9]\d*[05](?![\d-])") and not earlier(match, _CODES):  # a range
        return False
    if before(match, "[铀钚铯碘]-?"):
        return True
    if earlier(match, "二进制") and not code.strip("01") and not before(match, "十进制的?"):
        return True
    if before(match, "(?<![A-Za-z])(?:[GDCZTK]|[A-Z\\d][A-Z])") and after(match, "次"):  # a train or a flight
        return True
    if len(code) > 11 and not code.endswith("000"):
        return True
    if len(code) > 3 and before(match, _SURE) and not after(match, r" ?(?:[元个位条次万多]|块钱)"):
        return True
    if after(match, rf"{_MEASURED}| ?[=×*÷]|[到至]\d+(?:之间|以内|的)") or (len(code) < 5 and before(match, "手机")):
        return False
    if before(match, _NAMED) or after(
        match, " ?(?:[是为為][您你本]|[为是]?验证码|热线|电话|客服|急救|报警|尾号|结尾|开头)"
    ):
        return True
    if before(match, r"(?:发送?|回复|编辑)\w{0,8}[至到] ?") or (
        re.fullmatch(_SERVICE, code)
        and earlier(match, f"[报火]警|急救|热线|客服|(?<!\\d)(?:{_SERVICE})(?!\\d|{COUNTED})")
    ):
        return True
    if re.fullmatch(_SERVICE, code) and (
        before(match, "(?:打|[拨打][通了]了?|联系|咨询|登录|通过|叫|发送?[至到]|[或和、]|转) ?")
        or (len(code) == 5 and not code.endswith("0"))
    ):
        amount = before(match, _AMOUNT) and not before(match, "[到至了] ?")
        return not amount and (len(code) == 5 or earlier(match, "[打拨撥叫警]|联系"))
    if len(code) > 3 and before(match, "[您你].{0,3}(?:说|报|念)的?是") and not code.endswith("00"):
        return True
    if earlier(match, "验证码|密码|尾号|取件码") and before(match, "[是为成] ?") and not code.endswith("00"):
        return True
    if after(match, " ?(?:这个|那个|这串)(?:单号|号码|编号|订单|密码)") and len(code) > 3:
        return not before(match, _AMOUNT)
    coded = earlier(match, r"(?<![尺数页起筹代扫])码(?![头农])[^。\d]{0,8}(?:是|[置改设]成了?)$")
    if (
        len(code) > 3
        and not code.endswith("00")
        and (coded or before(match, r"\d转 ?|(?:[RG]TX|RX|GB|GB/T) ?|商品|民[初终]"))
    ):
        return True
    if re.fullmatch("[45][012]\\d", code) and before(match, "(?:返回|报错?|状态码|出现|提示)了?[是为]? ?"):
        return True
    if len(code) < 5:
        room = after(
            match,
            " ?(?:[号的]?房间?(?![价租产贷子])|号?(?:(?:会议|教|办公|病|诊|寝|实验)?室|[病客]房|包[间厢房]|宿舍)"
            "|[高院]校|工程|大学|路(?!程)|次列?车|错误|页面|端口|L?不锈钢|信箱|厂(?![家商])|吉普|晚会|艺术区)",
        )
        lettered = before(
            match, r"(?<![A-Za-z])[A-Z]{1,3}-?|[栋幢楼座层]|单元|住在|隔壁的?|航向|[足纯][金银]"
        ) or after(match, "[pP](?![A-Za-z])")
        lettered = lettered or (
            code in ("985", "211") and before(match, "[考上读][上了]?|[所是个]") and not earlier(match, "分|成绩")
        )
        entered = (
            before(match, _ENTERED) or after(match, "取件|开[柜门]") or (len(code) == 4 and after(match, "号(?!人)"))
        )
        if room or lettered or (entered and not code.endswith("00")):
            return True
        named = after(match, " ?(?:[大购活期工、和或都是]|的[活优生工日节价]|模式|福报|表示|说不)") or before(
            match, _SLOGAN
        )
        return bool(re.fullmatch(_NAME, code) and named)
    cued = not code.endswith("000") and not before(match, _AMOUNT) and earlier(match, _CODES, sentences=2)
    # Six digits that aren't round and have no counter are seldom an amount, and a code that is read as one does harm.
    return before(match, "[A-Za-z]-?") or cued or not (len(code) < 6 or code.endswith("00") or _is_amount(match))


def _mixed(match: Match) -> str | None:
    """Capitals and digits that take turns, as in K8M2-77QP, and so are no model's name or measure."""
    turns = len(re.findall(r"\d-?[A-Z]|[A-Z]-?\d", match[0]))
    if turns < 3 and not (turns > 1 and before(match, _NAMED) and not before(match, "型号[是为：:]? ?")):
        return None
    return "，".join(re.sub(r"\d+", _groups, group) for group in match[0].split("-"))


def _code(match: Match) -> str | None:
    return _groups(match) if _is_code(match) else None


def _titled(match: Match) -> str | None:
    """The number in the name of an army's unit, a road, a hospital or an aircraft, where 1 is 一."""
    named = before(match, "波音|空客") or after(
        match, "旅(?![客游行馆店])|师(?![生傅资])|团(?![队员购体])|部队|[国省县]道|医院|中学|研究所|高地|电脑"
    )
    return han_digits(match[0]) if named and not match[0].endswith("00") and not before(match, "[共约近] ?") else None


def _grouped(match: Match) -> str | None:
    cued = before(match, _NAMED) or (
        "-" not in match[0] and (earlier(match, _CODES) or (before(match, "[是为]") and not match[0].endswith("00")))
    )
    return _groups(match) if cued and len(match[0]) > 5 and not after(match, _MEASURED) else None


def _lettered(match: Match) -> str | None:
    """Groups after a code's letters, as in HT2025-0316, where a hyphen is no range."""
    ranged = after(match, f"{_MEASURED}|[年号]") and "-0" not in match[0]
    ranged = ranged or bool(re.fullmatch(r"[1-9]\d*0-[1-9]\d*[05]", match[0]) and not earlier(match, _CODES))
    return None if before(match, CURRENCY) or ranged else _groups(match)


def _dotted(match: Match) -> str:
    return "点".join(map(han_digits if match[0].count(".") == 3 else han_number, match[0].split(".")))


CODES = table(
    (MASKED, _masked),
    (KEYS, _keys),
    (_PLATE, lambda match: re.sub(r"\d+", _groups, match[0].replace("·", " "))),
    (r"(?<![\dA-Za-z])\+\d{1,3}(?:[ -]?[(（]\d{1,4}[)）])?(?:[ -]?\d{2,8}+){2,5}(?![\d元%])", _abroad),
    (r"(?<![\d.])(?:\+\d\d[ -]?)?(?:1[3-9]\d(?:[ -]?\d{4}){2}|0\d{2,3}[ -]\d{7,8})(?![\d元])", _groups),
    (r"[(（]0\d{2,3}[)）] ?\d{3,4}[ -]?\d{4}(?!\d)|(?<![\d.])[48]00 \d{3,4} \d{3,4}(?!\d)", _groups),
    (r"(?:(?<=[A-Z])|(?<=[A-Z]-))\d{3,}+(?:-\d{2,}+)++(?![.:]\d)", _lettered),
    (r"(?<![\d-])\d++(?:-\d++){2,}+|(?<!\d)\d{4}(?: \d{4}){2,3}(?: \d{3})?(?!\d)", _groups),
    (_LETTERS, _mixed),
    (
        r"(?:(?<=GB )|(?<=GB)|(?<=/T )|(?<=/T)|(?<=ISO )|(?<=ISO))\d{3,5}[-—:]\d{4}(?!\d)",  # a standard's
        lambda match: "杠".join(map(han_digits, re.split("[-—:]", match[0]))),
    ),
    (r"(?<![\d.,])\d{1,14}+(?:[ -]\d{1,14}+(?![.:：]\d)){1,7}", _grouped),
    (r"(?<![\d.,])[1-9]\d\d(?:\d(?=部队))?(?![\d.])", _titled),
    (r"(?<![\d.,第])[5-9]\d(?=式\w{0,3}(?:枪|炮|坦克|军装))", lambda match: han_digits(match[0])),  # a weapon's
    (
        r"(?<![\d.,第])(?:[7-9]\d|0\d)(?=(?:[、，,]\d\d)?[级届](?:的?大?[学新毕校本硕博]|的[，。]))",
        lambda match: han_digits(match[0]),
    ),
    (r"(?<=[以是])\d\d(?=开头|结尾)", _groups),
    (r"(?<![\d.])([1-3]\d5)/([3-8][05]) ?(?=Z?R\d)", lambda match: f"{han_digits(match[1])}，{han_digits(match[2])} "),
    (r"(?<![\d.])(\d\d?)W-(\d0)(?![\dW])", lambda match: f"{han_number(match[1])}W{han_number(match[2])}"),
    (r"(?:(?<=[歼运直轰苏图碳铀钚铯碘钴氦氧锶])|(?<=米格|东风|红旗|鹰击|伊尔))-(?=\d)", ""),  # in a name
    (
        rf"(?:(?<=[如见由从的，。\n（(][图表式例])|(?<=^[图表式例]))(\d\d?)[-–](\d\d?)(?!\d|(?!所示){COUNTED})",
        lambda m: "杠".join(map(han_number, m.groups())),
    ),
    (r"(?<![\d.,])\d{3,}+(?![.,]\d)", _code),
    (
        rf"(?<![\d.])(?:\d++(?:\.\d++){{2,}}+(?!{DASH}\d)"
        rf"|(?:(?<=[vV])|(?<=[Pp]ython )|(?<=[Pp]ython)|(?<=版本))\d++\.\d++)",
        _dotted,
    ),
)
