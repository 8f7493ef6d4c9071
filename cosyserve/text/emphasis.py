"""`<strong>` and `<laughter>` around the words that rules read. The rules see the text without these tags."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from cosyserve.text.katakana import Stretch

_TAG = re.compile(r"<(/?)(strong|laughter)>")
_TAGS = r"(?:</?(?:strong|laughter)>)++"
_RUN = re.compile(rf"(?<= ){_TAGS}(?: {_TAGS})*+(?: |$)|{_TAGS}")  # with a space that would be one too many


def without_tags(text: str) -> str:
    return _RUN.sub("", text)


def _spoken_with(source: str, spoken: str, runs: list[tuple[int, str]]) -> str:
    """A tag stays by the words that a rule left alone. Any other goes to the reading's edge, to hold all of it."""
    places: list[tuple[int, str]] = []
    inner: dict[str, list[str]] = {}
    for at, run in runs:
        head, tail = source[:at], source[at:]
        if not head.strip():
            places.append((0, run.replace(" ", "")))
        elif not tail.strip():
            places.append((len(spoken), run.replace(" ", "")))
        elif " " in head[-1] + tail[0] and spoken.startswith(head.rstrip() + " ") and not inner:
            places.append((at, run.replace(" ", "")))
        else:
            for closes, name in _TAG.findall(run):
                inner.setdefault(name, []).append(closes)
    start = max((at for at, _ in places if at < len(spoken)), default=0)
    opening = [(start, f"<{name}>") for name, closes in inner.items() if not closes[0]]
    closing = [(len(spoken), f"</{name}>") for name, closes in reversed(inner.items()) if closes[-1]]
    return _inserted(spoken, sorted(closing + places + opening, key=lambda place: place[0]))


def _inserted(text: str, runs: list[tuple[int, str]]) -> str:
    for at, run in reversed(runs):
        text = text[:at] + run + text[at:]
    return text


def with_tags(text: str, stretches: Iterable[Stretch]) -> Iterator[Stretch]:
    """The stretches of `text` without its tags, as those of `text`."""
    waiting: deque[tuple[int, str]] = deque()
    removed = done = 0
    for run in _RUN.finditer(text):
        waiting.append((run.start() - removed, run[0]))
        removed += len(run[0])
    for source, spoken in stretches:
        runs, end = [], done + len(source)
        while waiting and waiting[0][0] < end + (waiting[0][1].startswith("</") or end + removed == len(text)):
            at, tags = waiting.popleft()
            runs.append((at - done, tags))
        done, kept = end, spoken is None or spoken == source
        yield _inserted(source, runs), None if kept else _spoken_with(source, spoken or "", runs)
    yield from ((tags, None) for _, tags in waiting)
