"""Text that arrives in fragments. Both writers give the words of the joined string, wherever it was cut."""

import re
from collections.abc import Callable, Iterable

from cosyserve.text.characters import COMMAS, HAN, LINE, PARAGRAPH
from cosyserve.text.cues import Reading
from cosyserve.text.cutter import Cap, SegmentText, TextCutter
from cosyserve.text.normalize import WORD_END, Normalizer
from cosyserve.text.rules import Piece

# No merge crosses these: the tokenizer splits before a space, and the model's Chinese characters merge with nothing.
_CUT = re.compile(rf"(?= )|(?<=[{HAN}])")


class StreamCutter(TextCutter):
    """Gives each sentence as soon as it has ended, and a long one by its clauses."""

    def __init__(self, normalizer: Normalizer, count_ids: Callable[[str], int], cap: Cap) -> None:
        super().__init__(normalizer, count_ids, cap, eager=True)

    def write(self, fragment: str | Reading) -> list[SegmentText]:
        return list(super().write(fragment))

    def close(self, last: bool = True) -> list[SegmentText]:
        return list(super().close(last))


class WordWriter:
    """Gives spoken text on one line, in stretches whose ids are the same as those of the whole."""

    def __init__(self, normalizer: Normalizer) -> None:
        self.normalizer = normalizer
        self._held = ""
        self._last = ""  # the last character so far; none until there is something to say
        self._ended = False  # the last word is known to be whole

    def write(self, fragment: str | Reading) -> str:
        return self._join(self.normalizer.write(fragment))

    def close(self, last: bool = True) -> str:
        text = self._join(self.normalizer.close(last)) + self._held
        end, self._held, self._last = self._last, "", ""
        if not end:
            return ""
        if end in COMMAS:
            return text[:-1] + ("." if end.isascii() else "。")
        return text + self.normalizer.full_stop()

    def _join(self, pieces: Iterable[Piece]) -> str:
        out = []
        for piece in pieces:
            spoken = piece.spoken
            if piece is WORD_END or spoken in (LINE, PARAGRAPH):
                self._ended = True
                if self._last not in COMMAS:  # which a full stop may yet replace
                    out.append(self._held)
                    self._held = ""
                continue
            words = re.sub("[（）【】]", "", spoken).strip()
            if not words or not (self._last or any(character.isalnum() for character in words)):
                continue
            space = self._last and (
                spoken[0] == " " or (self._ended and (words[0].isalnum() or not self._last.isalpha()))
            )
            chinese = re.match(f"[{HAN}]|[。？！，；：、][{HAN}]", self._last + words[0])
            new = " " * bool(space and not chinese) + words
            self._last, self._ended = words[-1], False
            if cuts := [match.start() for match in _CUT.finditer(new)]:
                out.append(self._held + new[: cuts[-1]])
                self._held = new[cuts[-1] :]
            else:
                self._held += new
        return "".join(out)
