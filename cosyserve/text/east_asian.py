"""Numbers, money, measures, dates and times in Korean and Japanese."""

import re
import unicodedata

from cosyserve.text import tags
from cosyserve.text.addresses import ADDRESS
from cosyserve.text.keys import KEYS, MASKED, is_masked, pressed
from cosyserve.text.numerals import DIGIT_NAMES, is_code
from cosyserve.text.quantities import DASH, NUMBER, SIGN
from cosyserve.text.rules import Match, Rule, after, before, earlier, either, keep, table
from cosyserve.text.spelling import MIXED, PHONE, Speller


def _names(rows: str, column: int) -> dict[str, str]:
    """Each row is `spellings: Korean: Japanese`."""
    cells = [row.split(":") for row in re.split(r"[;\n]", rows.strip())]
    return {spelling: row[column].strip() for row in cells for spelling in row[0].split()}


_NUMBER = rf"(?:\d{{1,3}}(?:，\d{{3}})++(?!\d)|\d++．\d++|{NUMBER})"
_MONEY = "$ USD: 달러: ドル; € EUR: 유로: ユーロ; £: 파운드: ポンド; ¥ JPY: 엔: 円; ₩ KRW: 원: ウォン"
_UNITS = """
    % ％: 퍼센트: パーセント; °C ℃ °: 도: 度; km: 킬로미터: キロメートル; m: 미터: メートル; cm: 센티미터: センチ
    mm: 밀리미터: ミリ; m² ㎡: 제곱미터: 平方メートル; kg: 킬로그램: キログラム; g: 그램: グラム
    mg: 밀리그램: ミリグラム; L l: 리터: リットル; ml mL: 밀리리터: ミリリットル; kcal: 킬로칼로리: キロカロリー
    GB: 기가바이트: ギガバイト; MB: 메가바이트: メガバイト; km/h: 킬로미터: キロ
"""
_WORDS = """
    . : 점: 点; - −: 마이너스: マイナス; +: 플러스: プラス; × *: 곱하기: かける; ÷: 나누기: わる; =: 은: イコール
    range: 에서: から; score: 대: 対; parts: 분의: 分の; speed: 시속: 時速
    star: 별표: コメジルシ; hash: 우물 정: シャープ; ending: 끝자리: 末尾
    year: 년: 年; month: 월: 月; day: 일: 日; hour: 시: 時; minute: 분: 分; second: 초: 秒
"""
# What Korean counts with its own numerals, and not the Chinese ones.
_NATIVE = (
    r" ?(?:개(?![월국년])|명|살|마리|시(?![즌리])|번째|잔|병|권|장|대(?![1-9 ]*\d)|벌|켤레|그릇"
    r"|사람|자리|달(?!러)|가지|군데|곳|송이|채|척|"
    r"통|봉지|상자|조각|알|배|곡|줄|판|컵|번(?= ?(?:[이을만]나? )?(?:더|씩|정도|이상|반복|시도|틀|실패|잘못|연속)))"
)


class _Reader:
    column: int
    space: str
    digit_names: tuple[str, ...]
    code: str  # what leads up to one
    coded: str  # what follows one
    counted: str  # what follows an amount
    counter: str  # what a range says after both its numbers

    def __init__(self, spell: Speller) -> None:
        self.spell = spell
        self.money, self.units, self.words = (_names(rows, self.column) for rows in (_MONEY, _UNITS, _WORDS))

    def whole(self, value: int, following: str) -> str:
        raise NotImplementedError

    def _digits(self, text: str) -> str:
        return self.space.join(self.digit_names[int(sign)] if sign.isdecimal() else sign for sign in text)

    def _groups(self, match: Match) -> str:
        return (", " if self.space else "、").join(map(self._digits, re.findall(r"[A-Z\d]+", match[0])))

    def _join(self, *words: str) -> str:
        return self.space.join(filter(None, words))

    def _number(self, written: str, following: str = "") -> str:
        whole, _, fraction = unicodedata.normalize("NFKC", written).replace(",", "").partition(".")
        if len(whole) > 15:
            return self._digits(whole + fraction)
        words = self.whole(int(whole or 0), "" if fraction else following)
        return (
            self._join(words, self.words["."], *(self.whole(int(digit), "") for digit in fraction))
            if fraction
            else words
        )

    def _with(self, written: str, name: str) -> str:
        return self._number(written, self.words[name]) + self.words[name]

    def _plain(self, match: Match) -> str:
        following = re.sub(rf"^{DASH}\d+", "", match.string[match.end() : match.end() + 12])
        return self._join(
            self.words.get(match[1] or "", ""), self._number(match[2], "" if before(match, "제 ?") else following)
        )

    def _range(self, match: Match) -> str:
        """Its first number, which takes the second's counter, and the dash."""
        return self._number(match[1], match[2]) + match[2] + self.words["range"] + self.space

    def _price(self, match: Match) -> str:
        amount = self._number(match["amount"].removesuffix(".00")) + (match["scale"] or "")
        return self._join(amount, self.money[match["currency"]])

    def _measure(self, match: Match) -> str:
        speed = self.words["speed"] * (match[3] == "km/h" and not before(match, f"{self.words['speed']} ?"))
        return self._join(speed, self.words.get(match[1] or "", ""), self._number(match[2]), self.units[match[3]])

    def _date(self, match: Match) -> str:
        return self._join(
            *(self._with(match[name], name) for name in ("year", "month", "day") if match.groupdict().get(name))
        )

    def _time(self, match: Match) -> str:
        return self._join(
            *(
                self._with(match[name], name)
                for name in ("hour", "minute", "second")
                if name == "hour" or int(match[name] or 0)
            )
        )

    def _keys(self, match: Match) -> str | None:
        names = {"*": self.words["star"], "#": self.words["hash"]}
        words = self._join(*(names.get(key) or self._digits(key) for key in match[0]))
        return words if pressed(match) or (re.fullmatch(r"#\d{3,4}", match[0]) and after(match, self.coded)) else None

    def _masked(self, match: Match) -> str | None:
        words = self._join(self._digits(match["first"] or ""), self.words["ending"], self._digits(match["last"]))
        return words if is_masked(match) else None

    def _code(self, match: Match) -> str | None:
        if len(re.sub(r"\D", "", match[0])) < 3:
            return None
        service = re.fullmatch("11[0289]", match[0]) and after(match, "番|번|로 ")
        named = before(match, self.code) and not after(match, self.counted)
        shaped = match[0].isdigit() and is_code(match[0])
        return self._groups(match) if service or named or shaped or after(match, self.coded) else None

    def _expiry(self, match: Match) -> str | None:
        return self._groups(match) if earlier(match, "유효 ?기간|有効期限") else None

    def _spaced(self, name: str) -> str:
        return f"{self.space}{self.words[name]}{self.space}"

    def rules(self) -> tuple[Rule, ...]:
        currency, scale = f"(?P<currency>{either(self.money)})", "(?P<scale>[千百]?[万億兆]|[천백]?[만억조])?"
        month, day = r"(?P<month>1[0-2]|0?[1-9])", r"(?P<day>3[01]|[12]\d|0?[1-9])"
        return table(
            (f"{tags.ANY}|{ADDRESS}", keep),
            (MASKED, self._masked),
            (KEYS, self._keys),
            (MIXED, self._groups),
            (r"(?<![\d/])1[0-2]/[2-4]\d(?![\d/]|まで|까지| ?[(（])", self._expiry),
            (rf"(?<![\d.])(?P<year>[12]\d{{3}})([-/.]) ?{month}\2 ?{day}(?![-/.]?\d)", self._date),
            (
                rf"(?<![\d./]){month}/{day}(?= ?[(（][月火水木金土日월화수목금토일]|まで|から|に[はお]|까지|부터)",
                self._date,
            ),
            (
                r"(?<![\d.:])(?P<hour>[01]?\d|2[0-4])[:：](?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?(?!:?\d)",
                self._time,
            ),
            (rf"{PHONE}|(?<![\d-])(?:\d{{3}}|1[568]\d\d)-\d{{4}}(?![\d円원])", self._groups),
            (r"(?<![\d.,])\d++(?:[ -]\d++){0,5}(?![.,:]\d)", self._code),
            (rf"(?<![\d,.])({_NUMBER}) ?(?:{DASH}|〜) ?(?={_NUMBER}({self.counter}))", self._range),
            (rf"(?<![A-Za-z]){currency} ?(?P<amount>{_NUMBER}){scale}", self._price),
            (rf"(?<![\d,])(?P<amount>{_NUMBER}){scale} ?{currency}(?![A-Za-z\d])", self._price),
            (rf"({SIGN})?(?<![\d,])({_NUMBER}) ?({either(self.units)})(?![A-Za-z])", self._measure),
            (
                r"(?<![\d./])(\d{1,3})/(\d{1,3})(?![\d/])",
                lambda m: self._join(self._with(m[2], "parts"), self._number(m[1])),
            ),
            (
                r"(?<=\d)[-–](?=\d)|[~～〜](?= ?\d)",
                lambda m: self._spaced("-") if after(m, r"\d+ ?=") else self.words["range"] + self.space,
            ),
            (r"(?<=\d)[:：](?=\d)", self._spaced("score")),
            (r"(?<=\d)\.(?=\d)", self._spaced(".")),
            (rf"({SIGN})?({_NUMBER})", self._plain),
            (r"(?<=[\d ])[+×*÷=−](?= ?\d)", lambda match: self._spaced(match[0])),
        )


class _Korean(_Reader):
    column, space = 1, " "
    digit_names = DIGIT_NAMES["ko"]
    code = (
        r"(?:번호|코드|전화|[끝뒷]자리|(?:끝|뒤|뒷|마지막) ?\w ?자리|내선|암호|아이디|센터|국번 ?없이|"
        r"PIN|OTP|ID|CV[CV])[은는이가]? ?:? ?[\"'“‘(]?"
    )
    coded = r"(?: ?(?:또는|이?나) \d{3,4})?번?(?:으?로 (?:끝나|시작하는)|(?:으?로|에) (?:전화|신고|연락|문의|문자))"
    counted = r" ?(?:[원개명건년만억곳통회분초%]|달러)"
    counter = rf"[천백]?[만억](?: ?원)?|시간|개월|주일?|영업일|인분|[일월년분초원회층세인박]|{_NATIVE}"

    def whole(self, value: int, following: str) -> str:
        if following.startswith("월") and value in (6, 10):
            return "유" if value == 6 else "시"
        decade = following.startswith("대") and value % 10 == 0  # an age, as in 20대
        if (
            not 0 < value < 100
            or decade
            or not re.match(_NATIVE, following)
            or (re.match("시(?!간)", following) and value > 12)
        ):
            return self.spell(value, "cardinal-sinokorean") if value else "영"
        first = value == 1 and following.lstrip().startswith("번째")
        return ("첫" if first else self.spell(value, "cardinal-native-attributive")) + " " * (following[0] != " ")


class _Japanese(_Reader):
    """Numbers become kanji, since how they sound depends on what they count."""

    column, space = 2, ""
    digit_names = DIGIT_NAMES["ja"]
    code = (
        r"(?:番号|コード|パスワード|電話|ダイヤル|ホットライン|末尾|下\w[桁け]た?|末尾\w桁|内線|局番なしの?|〒|PIN|OTP|ID)"
        r"[はが]?[:：、 「]*"
    )
    coded = r"(?:(?:または|か)\d{3,4})?番?」?(?:で(?:終わ|始ま)|(?:に|へ|まで)[おご]?(?:電話|通報|連絡|相談|かけ))"
    counted = "[円個人件年万億回本枚台名分秒文%％]"
    counter = "[千百]?[万億]円?|営業日|[時週日年分]間|[かカヶ]月|[円個人名件年月日時分秒回本枚台歳泊階]"

    def whole(self, value: int, following: str) -> str:
        return self.spell(value, "cardinal") if value else "零"


def rules(language: str, spell: Speller) -> tuple[Rule, ...]:
    return (_Korean if language == "ko" else _Japanese)(spell).rules()
