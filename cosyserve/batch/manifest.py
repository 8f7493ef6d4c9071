"""A batch's folder: the audio files, and the manifest that says what each was made from."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from cosyserve.echo import shown
from cosyserve.errors import InvalidRequestError
from cosyserve.files import replacing

MANIFEST = "manifest.jsonl"
FORMAT = 1
_DRAFT = ".draft"
_MOST_NAME_BYTES = 255
_UNSAFE = re.compile(r'[<>:"/\\|?*%]|^[.~-]|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).', re.IGNORECASE)

Entry = dict[str, Any]


def file_name(row_id: str, suffix: str) -> str:
    """The id, with percent codes for what some system would take for a path, a device or a flag."""
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", row_id).removesuffix(f".{suffix}") + f".{suffix}"
    if not name.isprintable():
        raise InvalidRequestError(f"The id {shown(row_id)} has a character that can't be printed.")
    if len(name.encode()) > _MOST_NAME_BYTES:
        raise InvalidRequestError(f"The id {shown(row_id)} is too long for a file's name.")
    return name


def _line(entry: Entry) -> bytes:
    return json.dumps(entry, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


class Manifest:
    """It grows a line at a time, so a kill loses nothing. Of a file's lines, the last one counts."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / MANIFEST
        self.entries: dict[str, Entry] = {}  # by their files' names
        *lines, torn = (self.path.read_bytes() if self.path.exists() else b"").split(b"\n")
        start = b'{"format": %d,' % FORMAT
        if _is_json(torn) or not start.startswith(torn[: len(start)]):
            lines.append(torn)  # no kill left this
        for number, line in enumerate(lines, 1):
            if line.strip():
                entry = self._parse(line, number)
                self.entries[entry["audio"]] = entry

    def _parse(self, line: bytes, number: int) -> Entry:
        cause = "isn't a batch's. Move the file, or choose another folder"
        with contextlib.suppress(ValueError, KeyError, TypeError):
            entry: Entry = json.loads(line)
            if entry["format"] > FORMAT:
                cause = f"is in format {entry['format']}. Upgrade cosyserve to read it"
            elif isinstance(entry["audio"], str) and "sha256" in entry:
                return entry
        raise InvalidRequestError(f"Line {number} of {self.path} {cause}.")

    def made(self, name: str) -> Entry | None:
        """The file's entry, or None if there is no such file. One that isn't as a batch left it is an error."""
        entry, path = self.entries.get(name), self.folder / name
        if not os.path.lexists(path):
            return None
        if not (entry and path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == entry["sha256"]):
            whose = "has been changed since it was made" if entry else "was not made by a batch"
            raise InvalidRequestError(f"{path} {whose}, so it is kept. Move it to have the row spoken.")
        return entry

    def add(self, name: str, audio: bytes, facts: Entry) -> None:
        """In this order, a file of ours matches its line wherever a kill comes."""
        if self.made(name):
            (self.folder / name).unlink()
        self.note({"format": FORMAT, "audio": name, **facts, "sha256": hashlib.sha256(audio).hexdigest()})
        with replacing(self.folder / name, _DRAFT) as file:
            file.write(audio)

    def note(self, entry: Entry) -> None:
        with self.path.open("ab") as file:
            file.write(_line(entry))
            file.flush()
            os.fsync(file.fileno())
        self.entries[entry["audio"]] = entry

    def tidy(self, first: Sequence[str] = ()) -> None:
        """One line a file, beginning with those named."""
        names = [name for name in dict.fromkeys([*first, *self.entries]) if name in self.entries]
        with replacing(self.path, _DRAFT) as file:
            file.writelines(_line(self.entries[name]) for name in names)


@contextlib.contextmanager
def open_manifest(folder: Path) -> Iterator[Manifest]:
    if folder.is_file():
        raise InvalidRequestError(f"{folder} is a file, and a batch writes to a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InvalidRequestError(f"Another batch is writing to {folder}.") from None
    with lock:
        manifest = Manifest(folder)
        manifest.tidy()  # which drops a torn line
        yield manifest
