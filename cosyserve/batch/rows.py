"""A batch's file as rows: JSON Lines, a table, Seed-TTS's list, or plain lines."""

import csv
import io
import itertools
import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cosyserve.echo import shown
from cosyserve.errors import InvalidRequestError
from cosyserve.files import expanded

logger = logging.getLogger(__name__)

FIELDS = ("id", "text", "voice", "ref_audio", "ref_text", "instructions", "language", "seed", "speed")
_ALIASES = {"utt": "id", "input": "text", "prompt_wav": "ref_audio", "prompt_text": "ref_text"}
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # for one column, whose commas a spreadsheet may leave unquoted
_MOST_TITLE_LINES = 20
_LIST_FIELDS = {
    2: ("id", "text"),
    3: ("id", "text", "ref_audio"),
    4: ("id", "ref_text", "ref_audio", "text"),
    5: ("id", "ref_text", "ref_audio", "text"),  # and a person's recording of the text
}

# A row's line, and its named values or what is wrong with it.
_Raw = tuple[int, Sequence[tuple[str, Any]] | str]


@dataclass(frozen=True)
class Row:
    line: int
    id: str
    text: str
    options: dict[str, Any]  # of `speak`, with `voice`


@dataclass(frozen=True)
class BadRow:
    line: int
    cause: str


def read_rows(text: str, path: Path) -> list[Row | BadRow]:
    """Clips are found from the file's folder. A row with no id gets its number among the rows."""
    rows: list[Row | BadRow] = []
    unknown: set[str] = set()
    for number, (line, values) in enumerate(_raw_rows(io.StringIO(text, newline=None).readlines(), path), 1):
        try:
            if isinstance(values, str):
                raise InvalidRequestError(values)
            unknown.update(name for name, _ in values if name and _field(name) not in FIELDS)
            rows.append(_row(line, f"{number:05d}", values, path.parent))
        except InvalidRequestError as error:
            rows.append(BadRow(line, str(error)))
    if not rows:
        raise InvalidRequestError(f"{path} has no rows.")
    if unknown:
        logger.warning("These fields are ignored: %s. A row can have %s.", shown(sorted(unknown)), ", ".join(FIELDS))
    return rows


def _raw_rows(lines: list[str], path: Path) -> Iterable[_Raw]:
    suffix, filled = path.suffix.lower(), [(at, line) for at, line in enumerate(lines, 1) if line.strip()]
    first = filled[0][1].strip() if filled else ""
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(r'\{\s*"', first):
        if first == "{" or first.startswith("["):
            raise InvalidRequestError(f"{path} isn't JSON Lines. Put each row's whole object on a line of its own.")
        return ((at, _json_row(line)) for at, line in filled)
    if suffix == ".lst":
        return ((at, _list_row(line)) for at, line in filled)
    header = _find_header(lines)
    if header and (suffix in (".csv", ".tsv") or header[1] == "\t"):  # spreadsheets save tabs as .txt
        return _table_rows(lines, *header)
    if filled and suffix in (".csv", ".tsv"):
        raise InvalidRequestError(f"{path} needs a header with a column named text. It may have {', '.join(FIELDS)}.")
    return ((at, [("text", line)]) for at, line in filled)


def _field(name: str) -> str:
    name = re.sub(r"[\s-]+", "_", name.strip().lower())
    return _ALIASES.get(name, name)


def _json_row(line: str) -> Sequence[tuple[str, Any]] | str:
    try:
        row = json.loads(line, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        return f"It isn't JSON: {getattr(error, 'msg', error)}."
    return row if isinstance(row, tuple) else 'It must be a JSON object, such as {"text": "Hello."}.'


def _list_row(line: str) -> Sequence[tuple[str, Any]] | str:
    cells = line.split("|")
    if len(cells) not in _LIST_FIELDS:
        return "It must be id|transcript|clip|text, id|text|clip or id|text."
    return list(zip(_LIST_FIELDS[len(cells)], cells, strict=False))


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """Its index and its separator. The line that names the most fields wins, since a title may say "Text"."""
    found = []
    for at, line in itertools.islice(((at, line) for at, line in enumerate(lines) if line.strip()), _MOST_TITLE_LINES):
        for separator in (_NO_SEPARATOR, *_SEPARATORS):
            names = {_field(cell.strip().strip('"')) for cell in line.split(separator)}
            if "text" in names:
                found.append((len(names.intersection(FIELDS)), at, separator))
    return max(found, key=lambda header: header[0])[1:] if found else None


def _table_rows(lines: list[str], start: int, separator: str) -> Iterator[_Raw]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    header: list[str] = []
    while start + reader.line_num < len(lines):
        line = start + reader.line_num + 1
        try:
            cells = next(reader)
        except csv.Error as error:
            cause = f"It can't be read, up to line {start + reader.line_num} ({error}). Check its quotes."
            if not header:
                raise InvalidRequestError(f"Line {line} is the header. {cause}") from error
            yield line, cause
            continue
        while cells and not cells[-1].strip():
            cells.pop()
        header = header or cells
        if len(cells) > len(header):
            yield (
                line,
                f"It has {len(cells)} cells, and the header {len(header)}. Quote a text that holds {separator!r}.",
            )
        elif cells and cells != header:
            yield line, list(zip(header, cells, strict=False))


def _row(line: int, number: str, values: Sequence[tuple[str, Any]], folder: Path) -> Row:
    options: dict[str, Any] = {}
    for name, value in ((_field(name), value.strip() if isinstance(value, str) else value) for name, value in values):
        if name in FIELDS and value not in (None, ""):
            if name in options:
                raise InvalidRequestError(f"It gives {name} twice.")
            options[name] = _typed(name, value)
    if "text" not in options:
        raise InvalidRequestError("It has no text.")
    if "ref_audio" in options:
        options["ref_audio"] = str(folder.absolute() / expanded(options["ref_audio"]))
    return Row(line, options.pop("id", number), options.pop("text"), options)


def _typed(name: str, value: Any) -> Any:
    """A table's cells are all text, and JSON may hold anything."""
    kind = {"seed": "a whole number, with all its digits", "speed": "a number"}.get(name, "text")
    try:
        if isinstance(value, str) or (type(value) in (int, float) and name in ("id", "seed", "speed")):
            if name == "seed":
                return int(str(value).removesuffix(".0"))
            return float(str(value).replace(",", ".")) if name == "speed" else str(value)
    except ValueError:
        pass
    raise InvalidRequestError(f"Its {name} is {shown(value)}, and must be {kind}.")
