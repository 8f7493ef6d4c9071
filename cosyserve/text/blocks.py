"""The first pass over a text: hidden characters, hard wraps, and the Markdown that begins a line."""

import re
import unicodedata

from cosyserve.errors import InvalidRequestError
from cosyserve.text.characters import EMOJI, HAN, KANA, LINE, PARAGRAPH
from cosyserve.text.elements import Elements
from cosyserve.text.preamble import Preamble

_HIDDEN = re.compile(
    "[\x00-\x08\x0e-\x1a\x7f-\x84\x86-\x9f\u00ad\u034f\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f"
    "\ue000-\uf8ff\ufe00-\ufe0f\ufeff\ufff9-\ufffd\U000e0000-\U000e01ef]"
    "|(?<![\u0600-\u0dff])[\u200c\u200d]"  # joiners are spelling in Persian and in India's scripts
)
_STYLED = re.compile("[０-９Ａ-Ｚａ-ｚ％＄＋－＝＜＞／＠＆＃＊￥￡Ⅰ-Ⅻ\u2011\ufb00-\ufb06\U0001d400-\U0001d7ff]")
_MAX_HEAD, _FULL_LINE = 1000, 50
_UNDECIDED = re.compile(r"[ #>*+\-=_|:`~•·◦▪‣\d.)\[\]xX]*|(?:```+|~~~+) ?[\w+#.-]* *")
_FENCE = re.compile(r"(?:```+|~~~+) ?[\w+#.-]* *")
_RULE = re.compile(r"[ >]*+(?:[-*_=|:][ ]*+){3,}+")
_MARKER = re.compile(
    r"(?P<quote>(?:>(?![=\d]) *)*)"
    r"(?:(?P<row>#{1,6} +|#{2,6}|\| *)|(?P<bullet>(?:[-*+] +|[•·◦▪‣] *)(?:\[[ xX]\] +)?)|"
    rf"(?=(?P<number>\d{{1,3}})(?:[.)] |[.、][{HAN}]|、))|(?P<lead>(?=[{EMOJI}]|\*\*[A-Z\d{HAN}])))?"
)
# Lines that are whole, though nothing marks them: "Name: Bob", a bold title, a chapter's.
_FIELD = re.compile(
    r"\w+(?: \w+)?(?:: |：).{1,30}|\*\*.*\*\*:?|(?i:chapter) \w+(?:[.:].{0,40})?|第\w{1,6}[章节回](?: .{1,20})?"
)
_UNSPACED = re.compile(f"[{HAN}{KANA}，、；：“”（）]")


class Blocks:
    """Gives text whose only white space is the space, LINE and PARAGRAPH, however it was cut into fragments."""

    def __init__(self, clean: bool) -> None:
        self._clean, self._preamble, self._elements = clean, Preamble(), Elements()
        self._previous = " "  # the last character that came in
        self._tail = "  "  # the last two that went out
        self._line = ""  # the start of the last line that went out
        self._head: str | None = ""  # a line's start, until it shows whether it is markup
        self._kind = "prose"  # or "item", which may wrap, or "row", which can't
        self._wrapped = self._fenced = False
        self._joined = False  # the last line went on from the one before it

    def write(self, fragment: str) -> str:
        return self._lines(self._untagged(self._preamble.write(self._characters(fragment))))

    def close(self) -> str:
        text = self._untagged(self._preamble.close()) + self._elements.close()
        return self._lines(text) + self._end_line().rstrip(LINE + PARAGRAPH)

    def settle(self, words_follow: bool) -> str:
        """All that is held back, in a text that goes on. Before words that come by another way, a line has begun."""
        text = self._lines(self._untagged(self._preamble.close()) + self._elements.close())
        begins = self._head is not None and (words_follow or self._head.strip())
        return text + (self._begin_line(self._head or "") if begins else "")

    def _untagged(self, text: str) -> str:
        return self._elements.write(text) if self._clean else text

    def _lines(self, text: str) -> str:
        out = []
        for part in re.split("(\n)", text):
            if part == "\n":
                out.append(self._end_line())
            elif self._head is None:
                out.append(self._say(part))
            else:
                self._head = re.sub("^ +", " ", self._head + part)
                if len(self._head) > _MAX_HEAD or not _UNDECIDED.fullmatch(self._head.lstrip()):
                    out.append(self._begin_line(self._head))
        return "".join(out)

    def _characters(self, fragment: str) -> str:
        if not isinstance(fragment, str):
            raise InvalidRequestError(f"The text must be a string, not {type(fragment).__name__}.", "text")
        if re.search("[\ud800-\udfff]", fragment):
            raise InvalidRequestError("The text isn't valid Unicode: it has half of a surrogate pair.", "text")
        previous, self._previous = self._previous, fragment[-1:] or self._previous
        text = fragment.removeprefix("\n") if previous == "\r" else fragment
        text = re.sub("\r\n?|[\x85\u2028]", "\n", text)
        if self._clean:
            text = _HIDDEN.sub("", ("\u0627" if "\u0600" <= previous <= "\u0dff" else " ") + text)[1:]
            text = _STYLED.sub(lambda match: unicodedata.normalize("NFKC", match[0]).replace("\u2010", "-"), text)
        return re.sub(r"[^\S\n]", " ", re.sub("[\f\u2029]", "\n\n", text))

    def _say(self, text: str) -> str:
        self._tail, self._line = (self._tail + text[-2:])[-2:], (self._line + text[:100])[:100]
        return text

    def _begin_line(self, head: str) -> str:
        line, kind, self._head = head.lstrip(), self._kind, None
        above, self._line = self._line.strip(), ""
        field = self._clean and not (self._joined and above[:1].islower()) and _FIELD.fullmatch(above)
        # After a full line that stops in mid-sentence, a hyphen is a dash that the wrap put first.
        dash = kind == "prose" and len(above) >= _FULL_LINE and self._tail[0].isalnum() and re.match("- [a-z]", line)
        marker = _MARKER.match(line[: _MAX_HEAD - 1]) if self._clean and not (dash and self._wrapped) else None
        self._joined = False
        # As in CommonMark, only a 1 starts a list inside a paragraph: a wrap may put any number first on a line.
        listed = marker and marker["number"] and (marker["number"] == "1" or kind == "item" or not self._wrapped)
        if self._fenced or (marker and marker["row"]):
            self._kind = "row"
        elif listed or (marker and (marker["bullet"] or marker["lead"] is not None)):
            self._kind = "item"
        elif (kind == "item" and line[:1].isupper() and head == line) or (field and not line[:1].islower()):
            self._kind = "prose"
        else:
            line = line[marker.end() :] if marker else line
            self._joined = self._wrapped and not field
            joined = self._tail[1] in "- " or (_UNSPACED.match(self._tail[1]) and _UNSPACED.match(line))
            return self._say(line if joined else f" {line}")
        return self._say(LINE + (line[marker.end() :] if marker else line))

    def _end_line(self) -> str:
        head, out = self._head, ""
        if head is not None:
            line = head.strip()
            fence = self._clean and _FENCE.fullmatch(line)
            if fence or not line.strip("> " if self._clean else " ") or (self._clean and _RULE.fullmatch(line)):
                self._fenced ^= bool(fence)
                self._head, self._kind, self._wrapped = "", "prose", False
                return self._say(LINE if "|" in line else PARAGRAPH)
            out = self._begin_line(head)
        self._head, self._wrapped = "", self._kind != "row"
        if self._kind == "row":
            self._kind = "prose"
            return out + self._say(LINE)
        # A wrap after a word's hyphen, or inside Chinese, stands for no space.
        if _UNSPACED.match(self._tail[1]) or (self._tail[1] == "-" and self._tail[0] != " "):
            return out
        return out + self._say(" ")
