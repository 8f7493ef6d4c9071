"""The voices that a model can speak in: built in, stored, or given with a request."""

import builtins
import hashlib
import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping

from torch import Tensor

from cosyserve.assets import ASSETS
from cosyserve.audio.clips import Samples
from cosyserve.audio.decode import check_bytes
from cosyserve.errors import InvalidRequestError
from cosyserve.files import expanded
from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import TOKENS_PER_SECOND
from cosyserve.models.prompt import Prompt
from cosyserve.voices import upstream
from cosyserve.voices.blend import blend_parts, blended
from cosyserve.voices.cache import prompt_path, read_prompt, write_prompt
from cosyserve.voices.condition import reference_clip, source_pieces
from cosyserve.voices.enrol import CheckWanted, Enroller, always_wanted, in_turn
from cosyserve.voices.info import (
    MAX_CONSENT,
    MAX_NAME,
    MAX_SPELLING,
    SYNTHETIC,
    VoiceInfo,
    checked_name,
    checked_text,
    checked_transcript,
    voice_id,
)
from cosyserve.voices.names import Names, builtin_infos
from cosyserve.voices.store import Entry, VoiceStore
from cosyserve.voices.voice import LoadedVoices, Voice, synthetic_voice

logger = logging.getLogger(__name__)

MAX_REFERENCES = 64  # in memory, at up to half a megabyte each
MAX_LOADED = 256  # stored voices, likewise
IMPORTED = " (imported)"


class VoiceLibrary:
    """A voice is enrolled at its first use, while that caller waits. Equal voices are one object, and share pages."""

    def __init__(self, checkpoint: Checkpoint, aliases: Mapping[str, str] | None = None) -> None:
        self._checkpoint, self._names = checkpoint, Names(checkpoint.seeded, aliases or {})
        self._store, self._enroller = VoiceStore(), Enroller(checkpoint)
        self.enrol_on, self._converting = self._enroller.move, threading.RLock()
        self._references, self._loaded = LoadedVoices(MAX_REFERENCES), LoadedVoices(MAX_LOADED)
        self._blends = LoadedVoices(MAX_REFERENCES)
        self._fingerprint = upstream.fingerprint(checkpoint)  # now, while the files are there
        self._fits = {self._fingerprint, *checkpoint.config.succeeds}
        self.names = self._names.builtin
        self._builtin: dict[str, Voice] = {}
        self._builtin_infos = {info.name: info for info in builtin_infos()}
        if checkpoint.seeded:
            voice = self._builtin[SYNTHETIC] = synthetic_voice(checkpoint.config.flow)
            info = VoiceInfo(SYNTHETIC, SYNTHETIC, True, voice.transcript, _seconds(voice.prompt), 0)
            self._builtin_infos = {SYNTHETIC: info}

    def get(self, name: str | None, check_wanted: CheckWanted = always_wanted) -> Voice:
        """A voice of that very name wins over a blend."""
        found = self._names.resolve(name)
        may_blend = len(found) <= MAX_SPELLING and ("+" in found or "(" in found) and not self._store.find(found)
        if not (may_blend and (parts := blend_parts(found))):
            return self._one(name, check_wanted)
        shares: dict[Voice, float] = {}
        for part, weight in parts:
            if (voice := self._one(part, check_wanted)) and weight:
                shares[voice] = shares.get(voice, 0) + weight / sum(weight for _, weight in parts)
        if len(shares) == 1:
            return next(iter(shares))
        key = frozenset(shares.items())
        return self._blends.get(key) or self._blends.keep(key, blended(builtins.list(shares.items())))

    def _one(self, name: str | None, check_wanted: CheckWanted) -> Voice:
        found = self._names.resolve(name)
        if found not in self.names:
            return self._stored(self._entry(name), check_wanted)
        if found not in self._builtin:
            prompt = self._enrolled(found, (ASSETS / "voices" / f"{found}.wav").read_bytes(), check_wanted)
            self._builtin.setdefault(found, Voice(prompt, self._builtin_infos[found].transcript))
        return self._builtin[found]

    def likeliest(self) -> Iterator[str]:
        """The built-in voices' names, then the stored ones' ids, latest first."""
        yield from self.names
        yield from self._store.newest()

    def find(self, name: str) -> Voice | None:
        """As `get`, but with no alias, and None for a voice that is gone or isn't for this model."""
        if name in self.names:
            return self.get(name)
        entry = self._store.find(name)
        if entry is None or (entry.model not in self._fits if entry.model else self._checkpoint.seeded):
            return None
        return self._stored(entry, always_wanted)

    def reference(self, data: bytes, transcript: str | None = None, check_wanted: CheckWanted = always_wanted) -> Voice:
        """A clip for one request. Nothing of it reaches the disk."""
        self._enroller.check_available("ref_audio")
        check_bytes(data, "ref_audio")
        transcript = checked_transcript(transcript, "ref_text")
        key = hashlib.sha256(data).digest(), transcript
        if voice := self._references.get(key):
            return voice
        with in_turn(self._enroller.turn, check_wanted):  # requests that bring one clip together enrol it once
            if voice := self._references.get(key):
                return voice
            clip = reference_clip(data, transcript, "ref_audio")
            for warning in clip.warnings:
                logger.warning("ref_audio: %s", warning)
            return self._references.keep(key, Voice(self._enroller.prompt(clip.wav(), check_wanted), transcript))

    def tokens_of(self, data: bytes, check_wanted: CheckWanted = always_wanted) -> builtins.list[tuple[int, ...]]:
        """What a clip says, for voice conversion, in pieces of a segment's size."""
        self._enroller.check_available("audio")
        with in_turn(self._converting, check_wanted):  # decoded, ten minutes take hundreds of megabytes
            pieces = source_pieces(data, "audio")
            return [self._enroller.tokens(piece.samples, piece.rate, check_wanted) for piece in pieces]

    def speaker_of(self, samples: Samples, rate: int) -> Tensor:
        """What the model's speaker encoder makes of them."""
        self._enroller.check_available("audio")
        return self._enroller.speaker(samples, rate)

    def add(
        self,
        name: str,
        data: bytes,
        transcript: str | None = None,
        consent: str | None = None,
        check_wanted: CheckWanted = always_wanted,
        replace: bool = True,
    ) -> VoiceInfo:
        """With `replace` it takes the place of a stored voice of that name, but only once the new clip has enrolled."""
        if not isinstance(replace, bool):  # "false" would cost a voice
            raise InvalidRequestError(f"replace must be True or False, not {replace!r:.80}.", "replace")
        self._enroller.check_available("audio")
        name, transcript = self._names.check_free(name), checked_transcript(transcript, "transcript")
        consent = checked_text(consent, "consent", MAX_CONSENT)
        self._store.check_room([name], replace)
        with in_turn(self._enroller.turn, check_wanted):  # so that those that wait aren't held decoded
            clip = reference_clip(data, transcript, "audio")
            prompt = self._enroller.prompt(content := clip.wav(), check_wanted)
        check_wanted()
        seconds = round(clip.seconds, 2)
        info = VoiceInfo(voice_id(name), name, False, transcript, seconds, int(time.time()), clip.warnings)
        self._store.put([Entry(info, content, consent)], replace)
        write_prompt(prompt_path(info.id, content, self._enroller.identity), prompt)
        return info

    def import_upstream(self, path: str | os.PathLike[str]) -> builtins.list[VoiceInfo]:
        """Every voice of a `spk2info.pt`; none, if one of them doesn't fit."""
        entries: dict[str, Entry] = {}
        for given, (prompt, ids) in upstream.read_speakers(expanded(path), self._checkpoint).items():
            name = wanted = checked_name(given)
            while voice_id(name) in entries or not self._may_import_as(name):
                name += IMPORTED
            if len(name) > MAX_NAME:
                raise InvalidRequestError(f"The name {wanted!r} is taken. Remove that voice first.", "path")
            warnings = () if name == wanted else (f"The name {wanted!r} is taken, so this voice is {name!r}.",)
            info = VoiceInfo(voice_id(name), name, False, None, _seconds(prompt), int(time.time()), warnings)
            entries[info.id] = Entry(info, upstream.pack(prompt, ids), model=self._fingerprint)
        self._store.put(builtins.list(entries.values()))
        return [entry.info for entry in entries.values()]

    def list(self) -> builtins.list[VoiceInfo]:
        """The built-in voices, then the stored ones by name."""
        return [*self._builtin_infos.values(), *self._store.infos()]

    def info(self, name: str) -> VoiceInfo:
        return self._builtin_infos.get(self._names.resolve(name)) or self._entry(name).info

    def remove(self, name: str) -> None:
        """Requests that are speaking in the voice finish."""
        if not isinstance(name, str):
            raise self._names.unknown(name)
        self._store.remove(name)

    def close(self) -> None:
        self._enroller.release()

    def _may_import_as(self, name: str) -> bool:
        """Only an earlier import is replaced: a clip can't be made again from the file."""
        if self._names.is_taken(name):
            return False
        try:
            entry = self._store.find(name)
        except InvalidRequestError:  # unreadable, but it may hold a clip
            return False
        return entry is None or entry.model is not None

    def _entry(self, name: str | None) -> Entry:
        if entry := self._store.find(self._names.resolve(name)):
            return entry
        raise self._names.unknown(name)

    def _stored(self, entry: Entry, check_wanted: CheckWanted) -> Voice:
        key = hashlib.sha256(entry.content).digest(), entry.info.transcript, entry.model
        return self._loaded.get(key) or self._loaded.keep(key, self._load(entry, check_wanted))

    def _load(self, entry: Entry, check_wanted: CheckWanted) -> Voice:
        if entry.model is None:
            self._enroller.check_available("voice")
            return Voice(self._enrolled(entry.info.id, entry.content, check_wanted), entry.info.transcript)
        if entry.model not in self._fits:
            raise InvalidRequestError(
                f"The voice {entry.info.name!r} was imported for another model, and has no clip to enrol again. "
                "Use that model, or add the voice from a clip.",
                "voice",
            )
        prompt, ids = upstream.unpack(entry.content)
        return Voice(prompt, None, ids)

    def _enrolled(self, owner: str, wav: bytes, check_wanted: CheckWanted) -> Prompt:
        path = prompt_path(owner, wav, self._enroller.identity)
        if prompt := read_prompt(path):
            return prompt
        with in_turn(self._enroller.turn, check_wanted):  # another request may be enrolling this very voice
            return read_prompt(path) or write_prompt(path, self._enroller.prompt(wav, check_wanted))


def _seconds(prompt: Prompt) -> float:
    return len(prompt.tokens) / TOKENS_PER_SECOND
