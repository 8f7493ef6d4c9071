"""Stored voices: one zip file each in the user's data folder. Knows nothing of models.

A file is written beside its place and renamed into it, so a reader needs no lock and never sees half of one.
"""

import contextlib
import hashlib
import json
import logging
import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cosyserve.audio.packages import need
from cosyserve.blame import rule_out_shortage
from cosyserve.errors import ConfigurationError, InvalidRequestError, VoiceExistsError, VoiceNotFoundError
from cosyserve.files import replacing
from cosyserve.voices.folders import cache_folder, data_folder
from cosyserve.voices.info import VoiceInfo, folded, reserved_names, voice_id

logger = logging.getLogger(__name__)

FORMAT = 1
MAX_VOICES = 10_000
MAX_MEMBER_BYTES = 8 << 20
LOCK_SECONDS = 60
RECORD, CLIP, PROMPT = "voice.json", "clip.wav", "prompt.safetensors"
_FIELDS: dict[str, Any] = {
    "name": str,
    "transcript": str | None,
    "consent": str | None,
    "seconds": int | float,
    "created_at": int,
    "warnings": list,
    "model": str | None,
    "sha256": str,
}


@dataclass(frozen=True)
class Entry:
    info: VoiceInfo
    content: bytes  # the clip, or an imported voice's prompt
    consent: str | None = None
    model: str | None = None  # the fingerprint of the model that an imported voice is bound to


class VoiceStore:
    def __init__(self) -> None:
        self._checked: dict[tuple[str, int, int, int], VoiceInfo] = {}

    @property
    def folder(self) -> Path:
        return data_folder() / "voices"

    def _path(self, name: str) -> Path:
        return self.folder / f"{voice_id(name)}.zip"

    def _paths(self) -> list[Path]:
        try:
            return [path for path in self.folder.iterdir() if path.match("voice_*.zip")]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            rule_out_shortage(error, "the stored voices")
            raise ConfigurationError(f"The voices in {self.folder} can't be read: {error}") from error

    def find(self, name: str) -> Entry | None:
        """By name or id. Always from the disk, so another process's change counts at once."""
        return _read(self._path(name), name)

    def infos(self) -> list[VoiceInfo]:
        """By name. A damaged entry is logged and left out. Only files that changed are read again."""
        checked = {}
        for path in self._paths():
            try:
                status = path.stat()
                stamp = path.name, status.st_ino, status.st_size, status.st_mtime_ns
                if stamp in self._checked:
                    checked[stamp] = self._checked[stamp]
                elif entry := _read(path, path.stem):
                    checked[stamp] = entry.info
            except FileNotFoundError:  # removed meanwhile
                pass
            except (InvalidRequestError, OSError) as error:
                if isinstance(error, OSError):  # a list that left it out would say that the voice is gone
                    rule_out_shortage(error, "the stored voices")
                logger.warning("%s: %s", path, error)
        self._checked = checked
        return sorted(checked.values(), key=lambda info: folded(info.name))

    def newest(self) -> list[str]:
        """The ids, latest first. No file is read."""
        stamps = {}
        for path in self._paths():
            with contextlib.suppress(OSError):  # removed meanwhile
                stamps[path.stem] = path.stat().st_mtime_ns
        return sorted(stamps, key=stamps.__getitem__, reverse=True)

    def check_room(self, names: Sequence[str], replace: bool = True) -> None:
        """A damaged entry holds its name too: it may be a clip that a later version can read."""
        stored = {path.stem for path in self._paths()}
        if not replace and (taken := [name for name in names if voice_id(name) in stored]):
            raise VoiceExistsError(
                f"There is a voice named {taken[0]!r} already. Choose another name, or replace it.", "name"
            )
        if (new := set(map(voice_id, names)) - stored) and len(stored) + len(new) > MAX_VOICES:
            raise InvalidRequestError(
                f"The limit is {MAX_VOICES:,} stored voices, and there are {len(stored):,}. Remove some.", "name"
            )

    def put(self, entries: Sequence[Entry], replace: bool = True) -> None:
        """Each takes the place of any voice of its name. Without `replace`, one such voice refuses them all."""
        with self._writing():
            self.check_room([entry.info.name for entry in entries], replace)
            for entry in entries:
                _write(self._path(entry.info.id), entry)
                _forget_prompts(entry.info.id)

    def remove(self, name: str) -> None:
        """Also one that is damaged."""
        if folded(name) in reserved_names():
            raise InvalidRequestError(f"The voice {name!r} is built in, and can't be removed.", "voice")
        if self._path(name).exists():
            with self._writing(), contextlib.suppress(FileNotFoundError):
                self._path(name).unlink()
                _forget_prompts(voice_id(name))
                return
        raise VoiceNotFoundError(f"There is no stored voice {name!r:.80}.", "voice")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """The system frees the lock when its holder dies."""
        filelock = need("filelock", "Storing a voice")
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with filelock.FileLock(self.folder / "lock", LOCK_SECONDS):
                yield
                with contextlib.suppress(OSError):  # Windows and some mounts can't sync a folder
                    descriptor = os.open(self.folder, os.O_RDONLY)
                    try:
                        os.fsync(descriptor)
                    finally:
                        os.close(descriptor)
        except OSError as error:
            raise ConfigurationError(
                f"The voices in {self.folder} can't be changed: {error}. Fix that, or set XDG_DATA_HOME."
            ) from error


def _forget_prompts(identity: str) -> None:
    """What models made of the clip holds its sound, so it goes when the clip does."""
    try:
        for path in (cache_folder() / "voices" / identity).glob("*"):
            path.unlink(missing_ok=True)
    except OSError as error:
        logger.warning("The voice's cached prompts can't be deleted: %s", error)


def _write(path: Path, entry: Entry) -> None:
    values = vars(entry.info) | vars(entry) | {"sha256": hashlib.sha256(entry.content).hexdigest()}
    record = {"format": FORMAT} | {field: values[field] for field in _FIELDS}
    with replacing(path, "draft.tmp") as file, zipfile.ZipFile(file, "w") as archive:  # under the store's lock
        archive.writestr(RECORD, json.dumps(record, ensure_ascii=False, indent=1))
        archive.writestr(PROMPT if entry.model else CLIP, entry.content)


def _read(path: Path, name: str) -> Entry | None:
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.file_size > MAX_MEMBER_BYTES for member in archive.infolist()):
                raise ValueError("it is too large")
            record = json.loads(archive.read(RECORD))
            if record["format"] > FORMAT:
                raise InvalidRequestError(
                    f"The voice {name!r:.80} has format {record['format']}, from a later cosyserve. Upgrade.",
                    "voice",
                )
            if wrong := [field for field, kind in _FIELDS.items() if not isinstance(record[field], kind)]:
                raise ValueError(f"its {wrong[0]} is wrong")
            content = archive.read(PROMPT if record["model"] else CLIP)
        if hashlib.sha256(content).hexdigest() != record["sha256"] or voice_id(record["name"]) != path.stem:
            raise ValueError("it isn't what was stored under that name")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except InvalidRequestError:
        raise
    except Exception as error:  # a damaged archive fails in whichever way its damage leads to
        rule_out_shortage(error, f"the stored voice {name!r:.80}")
        cause = getattr(error, "strerror", None) or error
        state = "can't be read" if isinstance(error, PermissionError) else "is damaged"
        raise InvalidRequestError(
            f"The stored voice {name!r:.80} {state} ({cause}). Add it again, or remove it.", "voice"
        ) from error
    facts = record["transcript"], record["seconds"], record["created_at"], tuple(map(str, record["warnings"]))
    return Entry(VoiceInfo(path.stem, record["name"], False, *facts), content, record["consent"], record["model"])
