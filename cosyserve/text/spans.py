"""Where a text's characters stood in the caller's text, after a pass that took markup out of it.

White space has no span, since every pass changes it. So a text has one span for each of its other characters.
"""

import difflib
import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cosyserve.text.characters import HAN, KANA

Span = tuple[int, int]  # from and to, in characters of the caller's text

_HIDDEN = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_LETTER = rf"[^\W_{HAN}{KANA}]"
_TOKEN = re.compile(rf"\s+|&#?\w{{2,8}};|{_LETTER}(?:{_HIDDEN.pattern}*+{_LETTER}|[\u0300-\u036f])*+|.", re.DOTALL)
_MARKUP_ENDS = (">", "]")
_MOST_HELD = 300  # characters by which a pass's output may trail its input, beyond the output's own length
_MOST_KEPT = 8192


class _Token(NamedTuple):
    text: str
    spans: Sequence[Span]


def count_signs(text: str) -> int:
    """The characters that have a span."""
    return sum(map(len, text.split()))


def hull(spans: Iterable[Span]) -> Span:
    starts, ends = zip(*spans, strict=True)
    return min(starts), max(ends)


def _tokens(text: str, spans: Sequence[Span]) -> list[_Token]:
    """Words, signs and spaces, each the same for all ways to type it."""
    tokens, done = [], 0
    for token in _TOKEN.findall(text):
        size = count_signs(token)
        plain = unicodedata.normalize("NFKC", _HIDDEN.sub("", html.unescape(token)))
        tokens.append(_Token(plain if size else " ", spans[done : done + size]))
        done += size
    return tokens


def carry(source: str, spans: Sequence[Span], text: str, latest: bool = False) -> list[Span]:
    """The spans of a text that was made from `source`. What replaced something has all of that one's span.

    With `latest`, the text comes from the source's end, and markup may stand before that.
    """
    if text == source or not count_signs(text):
        return list(spans[: count_signs(text)])
    step = -1 if latest else 1
    old, new = _tokens(source, spans)[::step], _tokens(text, [(0, 0)] * len(text))[::step]
    found: list[Span] = []
    matcher = difflib.SequenceMatcher(None, [token.text for token in old], [token.text for token in new])
    for kind, first, end, new_first, new_end in matcher.get_opcodes():
        if kind == "equal":
            pairs = [([one], [other]) for one, other in zip(old[first:end], new[new_first:new_end], strict=True)]
        else:
            markup = (at for at in range(first + 1, end) if latest and old[at].text in _MARKUP_ENDS)
            pairs = [(old[first : next(markup, end)], new[new_first:new_end])]
        for replaced, replacing in pairs:
            own, size = (
                [span for token in replaced for span in token.spans[::step]],
                sum(len(t.spans) for t in replacing),
            )
            found += own if len(own) == size else [hull(own or found[-1:] or spans[::step][:1])] * size
    return found[::step]


class Trail:
    """Follows a pass that is given little at a time, so that what comes out is nearly the last that went in."""

    def __init__(self) -> None:
        self._text = ""  # what has gone in since the last that came out
        self._spans: list[Span] = []
        self._last: Span = 0, 0  # of the last that went in

    def put(self, text: str, spans: Sequence[Span]) -> None:
        self._text += text
        self._spans += spans
        self._last = spans[-1] if spans else self._last
        self._keep(_MOST_KEPT)

    def drop_tag(self) -> None:
        """The one that went in last, whose name could be taken for a word."""
        self._text = self._text[: max(0, self._text.rfind("<"))]
        del self._spans[count_signs(self._text) :]

    def take(self, text: str) -> list[Span]:
        if not (size := count_signs(text)):
            return []
        if "".join(self._text.split()).endswith("".join(text.split())):
            found, self._text, self._spans = self._spans[-size:], "", []
            return found
        self._keep(2 * len(text) + _MOST_HELD)
        if not self._spans:  # the pass made it up, as it does a tag's Markdown
            return [self._last] * size
        found = carry(self._text, self._spans, text, latest=True)
        signs = zip(re.finditer(r"\S", self._text), self._spans, strict=True)
        self._keep(next((len(self._text) - sign.start() for sign, (start, _) in signs if start >= found[-1][1]), 0))
        return found

    def _keep(self, characters: int) -> None:
        if (surplus := len(self._text) - characters) > 0:
            del self._spans[: count_signs(self._text[:surplus])]
            self._text = self._text[surplus:]
