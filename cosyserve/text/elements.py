"""HTML and a chat model's own elements: tags go, and so does all that is inside those that aren't for the ear."""

import logging
import re
from html.parser import HTMLParser

logger = logging.getLogger(__name__)

_UNSPOKEN = "think thinking thought reasoning scratchpad tool_call script style title template noscript svg"
_APART = (
    "html head body main header footer nav aside section article address p div ul ol dl dt dd hr table caption "
    "blockquote pre details summary figure figcaption form fieldset legend h1 h2 h3 h4 h5 h6"
)
_SPACED = "br img input button select option textarea label thead tbody tfoot video audio source iframe picture"
_JOINED = (
    "a b i u s q em span code kbd samp var tt mark small big sub del ins strike font center abbr cite dfn time wbr "
    "meta link col colgroup speak answer response"
)
# The Markdown that stands for an element's opening tag, and for its closing one.
_MARKDOWN = dict.fromkeys(_APART.split(), ("\n\n", "\n\n")) | dict.fromkeys(_SPACED.split(), (" ", " "))
_MARKDOWN |= dict.fromkeys((*_JOINED.split(), *_UNSPOKEN.split()), ("", ""))
_MARKDOWN |= {"li": ("\n- ", ""), "tr": ("\n| ", ""), "td": ("", " | "), "th": ("", " | "), "sup": ("^", "")}
_MARKDOWN |= {name: (f"<{name}>", f"</{name}>") for name in ("strong", "laughter")}  # the model's own
_FLAG = r"(?:async|defer|hidden|open|disabled|checked|selected|required|controls|scoped|amp|data-[\w-]++)"
_NAME = r"[A-Za-z][\w:-]*+"
_MAY_BE_A_TAG = re.compile(
    rf"<(?:/?|!-?|(?:![A-Za-z]|\?)[^>]*|/?{_NAME}(?:\s++{_FLAG}(?![\w-]))*\s*+(?:/|[\w:@-]++\s*+(?:=.*)?)?)", re.DOTALL
)
_BLANKS = ("title", "template", "address", "time", "input", "label", "option", "source", "link")
# A tag that is only talked of, as in "add a <script> tag". A zero stands in its place.
_MENTION = re.compile(
    r".*\0 (?:tag|element|block|token)|.*\b(?:[Aa]n?|[Tt]he) \0(?:[,.]| (?:for|with) )"
    r"|.*[A-Za-z,] \0(?:[,.;:?] | (?:to|in|or|and|is|are|at) )",
    re.DOTALL,
)
_SHORT_TAG, _LONG_TAG = 300, 100_000  # characters; only one with quoted values is long, as an inline picture is
_MOST_BRACKETS = 8  # inside a tag's values


class Tag(HTMLParser):
    """What a text from < to > is. It has no name if the > is inside a value, and the name ! if it is no element."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.name, self.opens, self.closes = "", False, False
        self.attributes: dict[str, str | None] = {}
        self.values: list[str | None] = []  # of those that aren't flags
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.name, self.opens, self.attributes = tag, True, dict(attrs)
        self.values = [value for name, value in attrs if not re.fullmatch(_FLAG, name)]

    def handle_endtag(self, tag: str) -> None:
        self.name, self.closes = tag, True

    def handle_decl(self, decl: str) -> None:
        self.name = "!"

    def handle_pi(self, data: str) -> None:
        self.name = "!"


class Elements:
    """Holds back what may be a tag, and gives the parser whole ones, so that no cut into fragments can matter."""

    def __init__(self, hides: bool = True) -> None:
        self._hides = hides
        self._doubted: list[str] = []  # an element that opened inside a sentence, until it closes
        self._before = ""  # the last few characters that went out
        self._held = ""
        self._unspoken = ""  # the element that is open, or -- for a comment
        self._may_be_mention = self._is_html = False

    @property
    def is_hiding(self) -> bool:
        return bool(self._unspoken)

    def write(self, fragment: str) -> str:
        out = []
        for part in filter(None, re.split("([<>])", fragment)):
            out.append(self._read(part))
            self._before = (self._before + out[-1][-8:])[-8:]
        return "".join(out)

    def close(self) -> str:
        if self._unspoken and self._doubted and re.match(r"[,.;:?!)]?(?:\s|\Z)", rest := "".join(self._doubted[1:])):
            plain = Elements(hides=False)  # it was never closed, so it was only talked of
            name, self._doubted = self._doubted[0], []
            self._held, self._unspoken, self._may_be_mention = "", "", False
            return name + plain.write(rest) + plain.close()
        if self._unspoken:
            logger.warning("The text ends inside a comment, a script or a <think> block, which was not spoken.")
        return "" if self._unspoken else self._release()

    def _read(self, part: str) -> str:
        if self._unspoken:
            return self._skip(part)
        if part == "<":
            text, self._held = self._held, part
            return text
        if not self._held:
            return part
        self._held += part
        if part == ">":
            return self._tag()
        if self._held.startswith("<!--"):
            if not self._hides:
                return self._release()[4:]
            self._held = self._held[4:]
            self._hide("--", "")
            self._doubted += [self._held] * bool(self._doubted)
            return ""
        head = self._held[:_SHORT_TAG]
        most = _LONG_TAG if re.search("=\\s*[\"']", head) else _SHORT_TAG
        return "" if len(self._held) < most and _MAY_BE_A_TAG.fullmatch(head) else self._release()

    def _hide(self, name: str, mention: str | None) -> None:
        inside = mention is not None and re.search(r"[A-Za-z,] \(?\Z", self._before)
        self._unspoken, self._doubted = name, [mention or ""] if inside else []

    def _skip(self, part: str) -> str:
        self._doubted += [part] * bool(self._doubted)
        name, text = self._unspoken, self._held + part
        if self._may_be_mention and _MENTION.match(f"{self._before}\0{text[:8]}"):
            self._held, self._unspoken, self._may_be_mention = "", "", False
            return name + text
        self._held, self._may_be_mention = text[-32:], self._may_be_mention and len(text) < 8
        if part != ">" or not re.search(r"-->\Z" if name == "--" else rf"(?i)</{name}\s*>\Z", self._held):
            return ""
        self._held, self._unspoken, self._may_be_mention = "", "", False
        return " " * bool(re.search(r"[!-~]\Z", self._before))

    def _release(self) -> str:
        text, self._held = self._held, ""
        return text

    def _tag(self) -> str:
        tag = Tag(self._held)
        if not tag.name and "=" in self._held and self._held.count(">") < _MOST_BRACKETS:
            return ""
        text = self._release()
        if tag.name == "!":
            return ""
        if not tag.name or None in tag.values:  # as in "a <b and> c"
            return text
        blank = tag.name in _BLANKS and not self._is_html
        if tag.name not in _MARKDOWN or blank:  # as in List<int>, or a blank to fill in such as <name>
            if not (tag.closes or tag.values):
                return text
            if not blank:
                return " "
        if self._before.endswith("`") and not tag.values:
            return tag.name
        self._is_html |= tag.name in _APART.split()
        if tag.name in _UNSPOKEN.split() and not tag.closes:
            if not self._hides:
                return tag.name
            self._hide(tag.name, None if tag.values else tag.name)
            self._may_be_mention = not tag.values
        opening, closing = _MARKDOWN[tag.name]
        return opening * tag.opens + closing * tag.closes
