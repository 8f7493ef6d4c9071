"""A caller's own readings of words and phrases, found in text that may come in fragments."""

import bisect
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping

from cosyserve.echo import shown
from cosyserve.errors import InvalidRequestError
from cosyserve.text.characters import HAN, KANA
from cosyserve.text.cues import Reading
from cosyserve.text.pauses import has_pause

MAX_ENTRIES, MAX_WRITTEN, MAX_SPOKEN = 20_000, 100, 500
MAX_FILE_BYTES = 16 << 20
EXAMPLE = '{"WHO": "World Health Organization"}'
_LETTER = rf"(?:[^\W_{HAN}{KANA}\uac00-\ud7af]|[\u0300-\u036f])"
# What an entry matches all or none of: a word, with what joins a name such as node.js or max_size, and the n't of
# won't; a file's path; an entity of HTML; or else one character.
_WORD = rf"{_LETTER}{{1,200}}+(?:(?:[.@]|__?|(?<=\d)[,:](?=\d)){_LETTER}{{1,200}}+){{0,8}}+"
_FILE = r"[A-Za-z0-9]{1,200}+(?:/[A-Za-z0-9_-]{1,200}+){1,8}+\.[a-z]{1,4}+(?![A-Za-z0-9])"
_UNIT = re.compile(rf"{_FILE}|{_WORD}(?:(?<=[nN])['’][tT](?!{_LETTER}))?|&(?:#\w{{2,7}}|[a-z]{{2,8}});|.", re.DOTALL)
_MAY_GO_ON = re.compile(rf"(?<={_LETTER})(?:[.@,:'’]|__?|(?:/[A-Za-z0-9_.-]{{0,210}}+){{1,8}}+)?\Z|(?<=&)#?\w{{0,8}}\Z")


def _plain(text: str) -> str:
    """The same for all ways to type it."""
    visible = text if text.isascii() else "".join(c for c in text if unicodedata.category(c) != "Cf")
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", visible).replace("’", "'"))


def _check(written: object, spoken: object) -> None:
    if not isinstance(written, str):
        cause = "must be a string"
    elif not isinstance(spoken, str):
        cause = f"must map a string to a string, not to {shown(spoken)}"
    elif len(written) > MAX_WRITTEN or len(spoken) > MAX_SPOKEN:
        cause = f"is over the limit of {MAX_WRITTEN} characters as written, or {MAX_SPOKEN} as spoken"
    elif re.search("[\ud800-\udfff]", written + spoken):
        cause = "isn't valid Unicode"
    elif has_pause(spoken):
        cause = "has a pause in its reading. Put that in the text, or write a comma"
    elif not _plain(written).strip():
        cause = "has no word to look for"
    else:
        return
    raise InvalidRequestError(f"The lexicon's entry {shown(written)} {cause}.", "lexicon")


def _without_conflicts(pairs: list[tuple[str, object]]) -> dict[str, object]:
    entries: dict[str, object] = {}
    for written, spoken in pairs:
        if entries.setdefault(written, spoken) != spoken:
            raise InvalidRequestError(f"The lexicon has {shown(written)} twice, with different readings.", "lexicon")
    return entries


def parse_lexicon(data: bytes | str) -> dict[str, str]:
    """From JSON, and checked."""
    try:
        entries = json.loads(data, object_pairs_hook=_without_conflicts)
    except json.JSONDecodeError as error:
        rest = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        where = f"line {error.lineno}, column {error.colno}, where it {f'has {shown(rest)}' if rest else 'ends'}"
        cause = f"isn't JSON at {where}. Write only an object like {EXAMPLE}, with no comments and no last comma"
    except UnicodeDecodeError:
        cause = "isn't UTF-8. Save it as that"
    except InvalidRequestError:
        raise
    except (ValueError, RecursionError):  # a number or a nest that is too large for Python
        cause = f"must be like {EXAMPLE}"
    else:
        Lexicon(entries)
        return entries
    raise InvalidRequestError(f"The lexicon {cause}.", "lexicon")


class Lexicon:
    """An entry in lower case matches any case. What it lacks is looked up in `under`, such as a server's."""

    def __init__(self, entries: Mapping[str, str], under: "Lexicon | None" = None) -> None:
        if not isinstance(entries, Mapping):
            raise InvalidRequestError(f"The lexicon must be like {EXAMPLE}, not {shown(entries)}.", "lexicon")
        if len(entries) > MAX_ENTRIES:
            raise InvalidRequestError(
                f"The lexicon has {len(entries):,} entries; the limit is {MAX_ENTRIES:,}.", "lexicon"
            )
        for entry in entries.items():
            _check(*entry)
        self._entries = _without_conflicts([(_plain(written).strip(), spoken) for written, spoken in entries.items()])
        self._sorted, self._under = sorted(written.lower() for written in self._entries), under

    def __bool__(self) -> bool:
        return bool(self._entries or self._under)

    def reading(self, text: str) -> str | None:
        found = self._entries.get(text, self._entries.get(text.lower()))
        return str(found) if found is not None else self._under.reading(text) if self._under else None

    def has_longer(self, text: str) -> bool:
        """Whether an entry begins with it and goes on."""
        after = bisect.bisect(self._sorted, lower := text.lower())
        own = after < len(self._sorted) and self._sorted[after].startswith(lower)
        return own or bool(self._under and self._under.has_longer(text))


class Finder:
    """The leftmost entry wins, and then the longest. Text is held back only while it may be the start of one."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon, self._held = lexicon, ""

    def write(self, fragment: str, last: bool = False) -> Iterator[str | Reading]:
        text, done, start = self._held + fragment, 0, 0
        while start < len(text) and (found := self._at(text, start, last)):
            end, spoken = found
            if spoken is not None:
                yield text[done:start]
                yield Reading(text[start:end], spoken)
                done = end
            start = end
        self._held = text[start:]
        yield text[done:start]

    def _at(self, text: str, start: int, last: bool) -> tuple[int, str | None] | None:
        """The end of the entry there and its reading, or else of one unit. None if more text could change that."""
        found = None
        for unit in _UNIT.finditer(text, start):
            if not last and _MAY_GO_ON.match(text, unit.end()):
                return None
            spoken = self._lexicon.reading(written := _plain(text[start : unit.end()]))
            if found is None or spoken is not None:
                found = unit.end(), spoken
            if unit.end() - start > 4 * MAX_WRITTEN or not self._lexicon.has_longer(written):
                return found
        return found if last else None
