"""The flags that give a command its text, and the reading of a text file and of a lexicon."""

import argparse
import codecs
import logging
import re
import sys
from pathlib import Path

from cosyserve.errors import InvalidRequestError
from cosyserve.files import expanded
from cosyserve.text import MAX_CHARACTERS

logger = logging.getLogger(__name__)

_MAX_BYTES = 4 * MAX_CHARACTERS + 4  # no encoding needs more
# The longer marks come first: UTF-32's begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def add_text_flags(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("text", nargs="?", help="the text, or - for standard input")
    source.add_argument("-f", "--file", help="a text file, or - for standard input")
    add_reading_flags(parser)


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", help="the file's, such as cp1252 or gb18030 (its byte-order mark's, or UTF-8)")
    parser.add_argument("--language", help="en, zh, or another code such as de (a guess for each sentence)")


def read_text(args: argparse.Namespace) -> str:
    if "-" in (args.text, args.file):
        text = _decode(sys.stdin.buffer.read(_MAX_BYTES + 1), "Standard input", args.encoding)
    elif args.file is not None:
        with Path(args.file).open("rb") as file:
            text = _decode(file.read(_MAX_BYTES + 1), args.file, args.encoding)
    else:
        text = args.text
    if not text:
        raise InvalidRequestError("The text is empty.", "text")
    return text


def read_lexicon(path: str | None) -> dict[str, str] | None:
    if path is None:
        return None
    from cosyserve.text.lexicon import MAX_FILE_BYTES, parse_lexicon

    with expanded(path).open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InvalidRequestError(f"{path} is over a lexicon's limit of {MAX_FILE_BYTES >> 20} MiB.", "lexicon")
    try:
        return parse_lexicon(data)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"{path}: {error}", "lexicon") from None


def _decode(data: bytes, name: str, encoding: str | None) -> str:
    if len(data) > _MAX_BYTES or len(text := decode_text(data, name, encoding)) > MAX_CHARACTERS:
        raise InvalidRequestError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters. Split it.", "text")
    return text


def decode_text(data: bytes, name: str, encoding: str | None) -> str:
    encoding = encoding or next((marked for mark, marked in _MARKS.items() if data.startswith(mark)), "utf-8")
    remedy = "Name its encoding, as in --encoding cp1252 (Western Windows), gb18030 (Chinese) or utf-16-le."
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InvalidRequestError(f"--encoding {encoding} isn't a known text encoding.", "encoding") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InvalidRequestError(f"{name} isn't {encoding} on line {line}. {remedy}", "encoding") from None
    if "\0" in text:
        raise InvalidRequestError(f"{name} has zero bytes, so it isn't {encoding} text. {remedy}", "encoding")
    if encoding == "utf-8" and re.search("[\x01\x02]0|0[\x01\x02]", text):  # 、 or 。 in UTF-16, which is valid UTF-8
        logger.warning("%s has control characters, so it may not be UTF-8. %s", name, remedy)
    return text.removeprefix("\ufeff")
