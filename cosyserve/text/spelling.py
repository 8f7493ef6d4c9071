"""Whole numbers in the model's other seven languages, by Unicode's rules for spelling them out."""

import functools
import logging
from typing import Any

from cosyserve.audio.packages import need
from cosyserve.errors import ConfigurationError

logger = logging.getLogger(__name__)

# Groups that begin with a zero or a plus, or that have a telephone number's shape.
PHONE = (
    r"(?<![\d.,+])(?:(?:\+\d{1,3}|\(?0\d{1,4}\)?)(?:[ /-]{1,3}\(?\d{1,8}+\)?(?![:,]\d)){1,6}(?<=\d\d)|\+\d{8,15}"
    r"|0\d(?:\.\d\d){4}|(?:\d[ -]?)?\(?\d{3,4}\)?[ -]\d{3}(?:-\d\d){2}|\d++(?:-\d++){2,}+|\d{4}(?: \d{4}){3}"
    r"|\d{3,6}-0\d{2,8}|0 8\d\d(?: \d{2,3}){2,3}|\d{3} (?:\d{6,8}|\d{3} \d{4})"
    r"|\d{2,3}(?: \d{2,3}){1,2}(?: \d\d){2})(?!\d)"
)
# Capitals and digits: an IBAN, a booking or an identity card, but no price, measure or name such as COVID19.
MIXED = (
    r"(?<![A-Za-z\d])(?!(?:EUR|USD|GBP|CHF|RUB|JPY|KRW|MXN)\d)"
    r"(?:[A-Z]{2}\d\d(?: [A-Z\d]{4}){3,7}(?: \d{1,3})?|[A-Z]{1,4}(?:-\d{4,12}){1,3}|\d{7,12}-?[A-Z]"
    r"|(?![A-Z]{4,24}\d{1,4}(?![A-Z\d]))(?=\d{0,23}[A-Z]{1,23}\d)[A-Z\d]{5,34})(?![A-Za-z\d])"
)


class Speller:
    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __call__(self, value: int, rules: str = "numbering") -> str:
        return self._engine.format_number(value, ruleset_names=[f"spellout-{rules}"]).text


@functools.cache
def _library() -> Any:
    try:
        return need("unicode_rbnf", "Reading numbers in this language")
    except ConfigurationError as error:
        logger.warning("%s. Its digits stay as they are written.", str(error).rstrip("."))
        return None


def speller(language: str) -> Speller | None:
    """None, with one warning, on a machine that lacks the library."""
    library = _library()
    return Speller(library.RbnfEngine.for_language(language)) if library else None
