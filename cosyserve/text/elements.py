"""HTML and a chat model's own elements: tags go, and so does all that is inside those that aren't for the ear."""

import logging
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

logger = logging.getLogger(__name__)

REASONING = ("think", "thinking", "thought", "reasoning", "scratchpad", "tool_call")
UNSPOKEN = (*REASONING, "script", "style", "title", "template", "noscript", "svg")
_APART = (
    "html head body main header footer nav aside section article address p div ul ol dl dt dd hr table caption "
    "blockquote pre details summary figure figcaption form fieldset legend h1 h2 h3 h4 h5 h6"
)
_SPACED = "br img input button select option textarea label thead tbody tfoot video audio source iframe picture"
_JOINED = (
    "a b i u s q em span code kbd samp var tt mark small big sub del ins strike font center abbr cite dfn time wbr "
    "meta link col colgroup speak"
)
# The Markdown that stands for an element's opening tag, and for its closing one.
_MARKDOWN = dict.fromkeys(_APART.split(), ("\n\n", "\n\n")) | dict.fromkeys(_SPACED.split(), (" ", " "))
_MARKDOWN |= dict.fromkeys((*_JOINED.split(), *UNSPOKEN), ("", ""))
_MARKDOWN |= {"li": ("\n- ", ""), "tr": ("\n| ", ""), "td": ("", " | "), "th": ("", " | "), "sup": ("^", "")}
_MARKDOWN |= dict.fromkeys(("answer", "response"), (" ", ""))
_MARKDOWN |= {name: (f"<{name}>", f"</{name}>") for name in ("strong", "laughter")}  # the model's own
_FLAG = r"(?:async|defer|hidden|open|disabled|checked|selected|required|controls|scoped|amp|data-[\w-]++)"
_NAME = r"[A-Za-z][\w:-]*+"
_MAY_BE_A_TAG = re.compile(
    rf"<(?:/?|!-?|(?:![A-Za-z]|\?)[^>]*|/?{_NAME}(?:\s++{_FLAG}(?![\w-]))*\s*+(?:/|[\w:@-]++\s*+(?:=.*)?)?)", re.DOTALL
)
_BLANKS = ("title", "template", "address", "time", "input", "label", "option", "source", "link")
# A tag that is only talked of, as in "add a <script> tag". A zero stands in its place.
_KIND = r" (?:tag|element|block|token)s?[ \n,.;:?!)]"
_SURE_MENTION = rf".*\b(?i:an?|the|any|each|its|your) \0(?:{_KIND}|[,.]| (?:for|with) )"
# Reasoning is prose, and may itself begin with such words.
_MENTION = rf"{_SURE_MENTION}|.*\0{_KIND}|.*[A-Za-z,] \0(?:[,.;:?] | (?:to|in|or|and|is|are|at) )"
_PAIR = re.compile(r" (?:and|or|with|the|closing) </\w+>\Z")  # the closing tag is talked of too
_MENTION_ENDS = 10  # characters after the tag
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


@dataclass
class _Hidden:
    """An element that is open, or with the name -- a comment."""

    name: str
    bare: bool  # so it may be only talked of
    inside: bool  # it opened inside a sentence
    kept: list[str] | None = field(default_factory=list)  # what is spoken after all, if it never closes
    depth: int = 1
    closed: bool = False  # once, and `kept` is what followed that
    head: str = ""  # of what it holds
    tail: str = ""


class Elements:
    """Holds back what may be a tag, and gives the parser whole ones, so that no cut into fragments can matter."""

    def __init__(self, mentioned: tuple[str, ...] = ()) -> None:
        self._mentioned = mentioned  # tags that are known to be only talked of
        self._hidden: _Hidden | None = None
        self._before = ""  # the last few characters that went out
        self._backticks = 0  # in their line
        self._held = ""
        self._is_html = False

    @property
    def is_hiding(self) -> bool:
        return self._hidden is not None

    def write(self, fragment: str) -> str:
        out = []
        for part in filter(None, re.split("([<>])", fragment)):
            out.append(text := self._read(part))
            self._before = (self._before + text[-8:])[-8:]
            self._backticks = self._backticks * ("\n" not in text) + text.rpartition("\n")[2].count("`")
        return "".join(out)

    def close(self) -> str:
        if not (hidden := self._hidden):
            return self._release()
        rest = "".join(hidden.kept or ())
        in_sentence = hidden.inside and re.match(r"[,.;:?!)]?(?:\s|\Z)", rest)
        if not (hidden.closed or (hidden.bare and (in_sentence or re.match(_KIND, rest + " ")))):
            logger.warning("The text ends inside a comment, a script or a <think> block, which was not spoken.")
            return ""
        return self._as_mention(hidden)

    def _read(self, part: str) -> str:
        if self._hidden:
            return self._skip(self._hidden, part)
        if part == "<":
            text, self._held = self._held, part
            return text
        if not self._held:
            return part
        self._held += part
        if part == ">":
            return self._tag()
        if self._held.startswith("<!--"):
            text = self._release()[4:]
            return text if "--" in self._mentioned else self._skip(self._hide("--", bare=True), text)
        head = self._held[:_SHORT_TAG]
        most = _LONG_TAG if re.search("=\\s*[\"']", head) else _SHORT_TAG
        return "" if len(self._held) < most and _MAY_BE_A_TAG.fullmatch(head) else self._release()

    def _hide(self, name: str, bare: bool) -> _Hidden:
        self._hidden = _Hidden(name, bare, inside=bool(re.search(r"[A-Za-z,] \(?\Z", self._before)))
        return self._hidden

    def _skip(self, hidden: _Hidden, part: str) -> str:
        name, head = hidden.name, hidden.head + part
        if hidden.bare and name != "--" and len(hidden.head) < _MENTION_ENDS:
            mention = _SURE_MENTION if name in REASONING else _MENTION
            if re.match(mention, f"{self._before}\0{head[:_MENTION_ENDS]}", re.DOTALL):
                self._hidden = None
                return name + head
        hidden.head, hidden.tail = head[:32], (hidden.tail + part)[-32:]
        if hidden.kept is not None:
            hidden.kept.append(part)
            if len(head) >= _MENTION_ENDS and not (hidden.inside or hidden.closed or re.match(_KIND, head)):
                hidden.kept = None
        tag = part == ">" and re.search(r"(--)>\Z" if name == "--" else rf"(?i)<(/?){name}\s*>\Z", hidden.tail)
        if not tag:
            return ""
        if not tag[1]:
            hidden.depth += name in REASONING  # a script ends at its first closing tag
            return ""
        if hidden.inside and hidden.bare and not hidden.closed and hidden.depth == 1 and _PAIR.search(hidden.tail):
            return self._as_mention(hidden)
        hidden.depth, hidden.closed, hidden.kept = hidden.depth - 1, True, []
        if hidden.depth:
            return ""
        self._hidden = None
        return self._gap()

    def _as_mention(self, hidden: _Hidden) -> str:
        """What was kept, now that a tag turns out to be only talked of."""
        self._hidden, plain = None, Elements((*self._mentioned, hidden.name))
        lead = self._gap() if hidden.closed else hidden.name.strip("-")
        return lead + plain.write("".join(hidden.kept or ())) + plain.close()

    def _gap(self) -> str:
        """In place of what isn't spoken. A word straight after a fence would be taken for the code's language."""
        return "\n" if self._before.endswith(("```", "~~~")) else " " * bool(re.search(r"[!-~]\Z", self._before))

    def _begins_code(self) -> bool:
        """Whether a backtick has just opened it, and not closed it."""
        single = self._backticks % 2 and re.search(r"(?<!`)`\Z", self._before)
        return bool(single or re.search(r"(?<![^\s(])``\Z", self._before))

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
        if self._begins_code() and not tag.values:
            return tag.name
        self._is_html |= tag.name in _APART.split()
        if tag.name in UNSPOKEN:
            if tag.closes:
                return self._gap()
            if tag.name in self._mentioned:
                return tag.name
            self._hide(tag.name, bare=not tag.values)
        opening, closing = _MARKDOWN[tag.name]
        return opening * tag.opens + closing * tag.closes
