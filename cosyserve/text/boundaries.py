"""Where text may be cut, from the most natural place to the least, and how a segment must end."""

import re
from collections.abc import Callable, Iterator

from cosyserve.text.characters import CLOSERS, COMMAS, HAN, KANA, STOPS, WIDE
from cosyserve.text.tags import ANY

_TITLES = (
    "Mr",
    "Mrs",
    "Ms",
    "Dr",
    "Prof",
    "St",
    "vs",
    "Mme",
    "Sr",
    "Sra",
    "Sig",
    "Nr",
    "bzw",
    "ca",
    r"[^\W\d]",
    r"\w\.\w",
)
# A dot after one or two digits makes an ordinal in German, or numbers an item.
_NOT_A_TITLE = "".join(rf"(?<!(?<![\w'’.,:]){title}\.)" for title in (*_TITLES, r"\d", r"\d\d"))
SENTENCE_END = re.compile(rf"(?:[.?!…](?:{_NOT_A_TITLE}|(?<=[{HAN}{KANA}\uac00-\ud7af]\.))|[。？！।])[{CLOSERS}]*$")
CLAUSE_END = re.compile(rf"[{COMMAS}—][{CLOSERS}]*\s*$")
# Each matches what ends a piece: clauses, then words, then a tag or one character with its accents.
_ENDINGS = (
    rf"[,;:][{CLOSERS}]*\s+|(?<=[{HAN}])[,;]|[，；：、—][”’」』）]*\s*|(?<= )[-–] ",
    r"\s+",
    r"\[[\w-]{1,16}\]|</?\w{1,16}>|.[\u0300-\u036f]{0,4}",
)
_MAX_CHARACTERS_PER_ID = 32  # longer text is surely over the cap, and isn't tokenized to find out


def _is_wide(text: str) -> bool:
    """Chinese or Japanese, and not another language that quotes a few of their characters."""
    return len(re.findall(f"[{HAN}{KANA}]", text)) > len(re.findall("[a-zA-Z]+", re.sub(ANY, " ", text))) / 2


def close(text: str) -> str:
    """A segment as the model expects it: on one line, and ending in closing punctuation."""
    text = " ".join(text.split())
    wide = _is_wide(text)
    if wide and not re.search(f"[{KANA}]", text):
        text = re.sub(rf"(?<=[{WIDE}]) | (?=[{WIDE}])", "", re.sub("[（）【】]", "", text))
        text = re.sub(rf"(?<=[{HAN}])\.(?![.\w])|(?<=[{HAN}])\.(?=[{HAN}])", "。", text)
    if text.rstrip(CLOSERS + "]").endswith(tuple(STOPS)):
        return text
    return text.rstrip(COMMAS + " ") + ("。" if wide else ".")


def fits(text: str, count_ids: Callable[[str], int], cap: int) -> bool:
    return len(text) <= _MAX_CHARACTERS_PER_ID * cap and count_ids(close(text)) <= cap


def clause_ends(text: str) -> list[int]:
    return [match.end() for match in re.finditer(_ENDINGS[0], text)]


def word_ends(text: str) -> list[int]:
    return [match.end() for match in re.finditer(rf"{_ENDINGS[1]}|[{HAN}](?=[{HAN}])", text)]


def pack(whole: str, count_ids: Callable[[str], int], cap: int, level: int = 0) -> Iterator[str]:
    """One sentence in consecutive stretches, each of at most `cap` ids once it is closed."""
    ends = sorted({len(whole), *(match.end() for match in re.finditer(_ENDINGS[level], whole))})
    start = index = 0
    while index < len(ends):
        if level + 1 < len(_ENDINGS) and not fits(whole[start : ends[index]], count_ids, cap):
            *full, rest = pack(whole[start : ends[index]], count_ids, cap, level + 1)
            yield from full
            start = ends[index] - len(rest)
        stride, growing = 1, True  # take more pieces in strides that double, then halve
        while stride:
            if index + stride < len(ends) and fits(whole[start : ends[index + stride]], count_ids, cap):
                index += stride
            else:
                growing = False
            stride = 2 * stride if growing else stride // 2
        yield whole[start : ends[index]]
        start, index = ends[index], index + 1
