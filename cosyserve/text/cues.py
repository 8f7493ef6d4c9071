"""What a caller's direction becomes. A script is a text's strings with these between them, in order."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cosyserve.errors import InvalidRequestError
from cosyserve.text.language import Language

Gap = Literal["none", "clause", "sentence", "paragraph"]


class Place(NamedTuple):
    """In the caller's text. Both count from 1."""

    line: int = 1
    column: int = 1

    def after(self, text: str) -> "Place":
        lines = text.count("\n")
        return Place(self.line + lines, len(text) - text.rfind("\n") if lines else self.column + len(text))

    def error(self, cause: object, kind: type[InvalidRequestError] = InvalidRequestError) -> InvalidRequestError:
        return kind(f"In the text at line {self.line}, column {self.column}: {cause}", "text")


@dataclass(frozen=True)
class Reading:
    """Words that are spoken in place of those that were written. A LINE or PARAGRAPH for nothing ends one."""

    written: str
    spoken: str
    kind: str = ""  # of `say_as`, or "phones" for the model's tags, which no rule may touch
    order: str = ""  # of a date's parts, such as dmy


@dataclass(frozen=True)
class Pause:
    seconds: float
    place: Place = field(default=Place(), compare=False)


@dataclass(frozen=True)
class Style:
    """Whatever is None is the request's own, and the numbers multiply the request's."""

    voice: str | None = None
    language: Language | None = None
    rate: float = 1.0
    gain: float = 1.0
    voice_place: Place = field(default=Place(), compare=False)


@dataclass(frozen=True)
class Change:
    """The style from here on, and the gap that the punctuation before it asks for."""

    style: Style
    gap: Gap


@dataclass(frozen=True)
class Mark:
    name: str


Cut = Pause | Change  # a segment ends at these
Item = str | Reading | Mark | Cut
