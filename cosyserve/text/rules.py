"""Rewrites text by a table of patterns, and keeps what each spoken piece stood for."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

Match = re.Match[str]
Reading = str | Callable[[Match], str | None]  # None declines the match
Rule = tuple[re.Pattern[str], Reading]


class Piece(NamedTuple):
    source: str
    spoken: str


def table(*rules: tuple[str, Reading]) -> tuple[Rule, ...]:
    return tuple((re.compile(pattern), reading) for pattern, reading in rules)


def either(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))


def keep(match: Match) -> str:
    return match[0]


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """The rules' cues, in all languages, are more than `re` keeps."""
    return re.compile(pattern)


def before(match: Match, pattern: str) -> bool:
    """Whether the few words that lead up to the match end in the pattern."""
    return bool(_compiled(f"(?:{pattern})$").search(match.string[max(match.start() - 32, 0) : match.start()]))


def earlier(match: Match, pattern: str, sentences: int = 1) -> bool:
    """Whether the pattern is anywhere in the match's sentence before it, or in the last few, within a line's length."""
    text = match.string[max(match.start() - 100, 0) : match.start()]
    parts = re.split(r"(?<=[.?!])(?= [A-Z])|(?<=[。？！\n])(?=.)", text)
    return bool(_compiled(pattern).search("".join(parts[-sentences:])))


def after(match: Match, pattern: str) -> bool:
    return bool(_compiled(pattern).match(match.string[match.end() : match.end() + 32]))


def rewrite(rules: Sequence[Rule], context: str, text: str) -> Iterator[tuple[str, str | None]]:
    """Each stretch of `text` with its reading, or None where no rule took it. Rules may look back into `context`.

    The leftmost match wins, then the earlier rule. No pattern may match an empty string.
    """
    whole, done = context + text, len(context)
    found = {index: match for index, (pattern, _) in enumerate(rules) if (match := pattern.search(whole, done))}
    while found:
        index = min(found, key=lambda index: found[index].start())
        match, (pattern, reading) = found[index], rules[index]
        resume = done
        if match.start() >= done:
            resume = match.end()
            if (spoken := reading if isinstance(reading, str) else reading(match)) is not None:
                if match.start() > done:
                    yield whole[done : match.start()], None
                yield match[0], spoken
                done = resume
        if following := pattern.search(whole, resume):
            found[index] = following
        else:
            del found[index]
    if done < len(whole):
        yield whole[done:], None


def rewritten(rules: Sequence[Rule], context: str, text: str) -> str:
    return "".join(source if spoken is None else spoken for source, spoken in rewrite(rules, context, text))
