"""Japanese as the model needs it: katakana, with spaces between words. It reads kanji as Chinese."""

import functools
import importlib.util
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Any

from cosyserve.audio.packages import need, need_onnxruntime
from cosyserve.errors import ConfigurationError
from cosyserve.text.characters import HAN, HIRAGANA, KANA

logger = logging.getLogger(__name__)

Stretch = tuple[str, str | None]  # as written, and as spoken where that differs

_RUN = re.compile(f"[{HAN}{KANA}々〆]{{1,200}}")
_PART = re.compile(f"[{HAN}{KANA}]|[^{HAN}{KANA}]+")
_NUMERALS = {"三百": "サンビャク", "六百": "ロッピャク", "八百": "ハッピャク", "三千": "サンゼン", "八千": "ハッセン"}
_NUMERALS |= {"一兆": "イッチョー", "零": "ゼロ", "一": "イチ", "二": "ニ", "三": "サン", "四": "ヨン", "五": "ゴ"}
_NUMERALS |= {"六": "ロク", "七": "ナナ", "八": "ハチ", "九": "キュー", "十": "ジュー", "百": "ヒャク", "千": "セン"}
_NUMERALS |= {"万": "マン", "億": "オク", "兆": "チョー", "点": "テン"}
_NUMERAL = re.compile("|".join(_NUMERALS))
_SUBJECT = "これ"  # stands for a word that the dictionary isn't given, so that a は after it is still the particle


@functools.cache
def _dictionary() -> Any:
    purpose = "The model reads kanji as Chinese, and writing them in katakana"
    try:
        if importlib.util.find_spec("pyopenjtalk"):
            need_onnxruntime(purpose)  # which it imports, and whose telemetry must be off first
        return need("pyopenjtalk", purpose, "japanese")
    except ConfigurationError as error:
        logger.warning("%s", error)
        return None


def _words(run: str, follows_a_word: bool) -> list[tuple[str, str]]:
    """Each as it is written and as it sounds, with a space after it unless the next is part of it."""
    lead = _SUBJECT * (follows_a_word and run[0] in "はへを")
    found = [
        (word["string"], word["pron"].replace("’", "").replace("ヲ", "オ"))
        for word in _dictionary().run_frontend(lead + run)
    ]
    if lead and found:
        found[0] = (found[0][0].removeprefix(lead), found[0][1].removeprefix("コレ"))
    words = [(written, sound if re.match(f"[{KANA}]", sound) else written) for written, sound in found if written]
    spaced = [
        (
            written,
            sound
            + " " * bool(then and not (sound[-1] == "ッ" or then[0] in "ーッン" or not _NUMERAL.sub("", written))),
        )
        for (written, sound), (_, then) in itertools.pairwise([*words, ("", "")])
    ]
    return spaced if "".join(written for written, _ in words) == run else [(run, "".join(s for _, s in spaced) or run)]


def _sounds(context: str, text: str) -> Iterator[tuple[str, str]]:
    done = 0
    for run in _RUN.finditer(text):
        yield from ((character, character) for character in text[done : run.start()])
        previous = (context + text[: run.start()])[-1:]
        if not re.search(f"[{HAN}{HIRAGANA}]", run[0]):
            yield run[0], run[0]
        else:
            words = _words(run[0], previous.isalnum() or previous in "」』）)")
            yield from [(words[0][0], " " * previous.isalnum() + words[0][1]), *words[1:]]
        done = run.end()
    yield from ((character, character) for character in text[done:])


def read(context: str, stretches: Iterable[Stretch]) -> Iterator[Stretch]:
    """Word by word. Without the dictionary only the numbers, which the rules wrote in kanji, are changed."""
    parts: list[tuple[str, str]] = []
    for source, spoken in stretches:
        parts += [(part, part) for part in _PART.findall(source)] if spoken is None else [(source, spoken)]
    text = "".join(spoken for _, spoken in parts)
    if not (re.search(f"[{HAN}{HIRAGANA}]", _NUMERAL.sub("", text)) and _dictionary()):
        for source, spoken in parts:
            yield source, None if spoken == source else _NUMERAL.sub(lambda match: _NUMERALS[match[0]], spoken)
        return
    sounds, source, sound, owed = _sounds(context, text), "", "", 0
    for written, spoken in parts:  # a stretch ends where a part and a word both do
        source, owed = source + written, owed + len(spoken)
        while owed > 0:
            word, said = next(sounds)
            sound, owed = sound + said, owed - len(word)
        if not owed:
            yield source, sound
            source = sound = ""
