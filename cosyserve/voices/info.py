"""What is known of a voice without a model, and the rules for its name."""

import hashlib
import json
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from cosyserve.assets import ASSETS
from cosyserve.errors import InvalidRequestError

SYNTHETIC = "synthetic"
MAX_NAME = 100
MAX_SPELLING = 5 * MAX_NAME  # of a name that is looked up: a letter may come as four characters, and with spaces around
MAX_TRANSCRIPT = 2000
MAX_CONSENT = 2000
END_OF_PROMPT = "<|endofprompt|>"
ID = re.compile(r"voice_[0-9a-f]{24}")


@dataclass(frozen=True)
class VoiceInfo:
    id: str  # works wherever the name does, and is safe in a URL
    name: str
    builtin: bool
    transcript: str | None
    seconds: float  # of the clip as it is kept
    created_at: int  # Unix time; 0 for a built-in voice
    warnings: tuple[str, ...] = ()


def bundled() -> dict[str, Any]:
    """The built-in voices' transcripts and aliases, by name."""
    return json.loads((ASSETS / "voices" / "voices.json").read_bytes())


def reserved_names() -> set[str]:
    return {SYNTHETIC, *(alias for name, entry in bundled().items() for alias in (name, *entry["aliases"]))}


def folded(name: str) -> str:
    """Names that differ only in case, outer spaces, byte-order marks or Unicode's spelling are one name."""
    if len(name) > MAX_SPELLING:  # normalising a run of accents takes the square of its length
        raise InvalidRequestError(f"The voice's name has {len(name):,} characters; the limit is {MAX_NAME}.", "voice")
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", _bare(name)).casefold())


def _bare(text: str) -> str:
    return text.replace("\ufeff", "").strip()


def voice_id(name: str) -> str:
    """Of a name or an id. It is the only part of a name that ever reaches a path."""
    key = folded(name)
    return key if ID.fullmatch(key) else f"voice_{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()[:24]}"


def checked_text(text: str | None, param: str, limit: int) -> str | None:
    """Without its outer spaces; None if that leaves nothing."""
    if text is None:
        return None
    if not isinstance(text, str):
        raise InvalidRequestError(f"{param} must be a string, not {type(text).__name__}.", param)
    if len(text) > limit:
        raise InvalidRequestError(f"{param} has {len(text):,} characters; the limit is {limit:,}.", param)
    if re.search("[\ud800-\udfff]", text):
        raise InvalidRequestError(f"{param} isn't valid Unicode.", param)
    return _bare(text) or None


def checked_name(name: str) -> str:
    found = checked_text(name, "name", MAX_NAME)
    if not found or any(unicodedata.category(letter) in ("Cc", "Zl", "Zp") for letter in found):
        raise InvalidRequestError(f"A voice needs a name: 1 to {MAX_NAME} characters on one line.", "name")
    if ID.fullmatch(folded(found)):
        raise InvalidRequestError(f"{found!r} has the form of a voice's id. Choose another name.", "name")
    return found


def checked_transcript(transcript: str | None, param: str) -> str | None:
    """On one line. Transcripts copied from upstream's examples begin with the system prompt and the marker."""
    return (
        " ".join((checked_text(transcript, param, MAX_TRANSCRIPT) or "").rpartition(END_OF_PROMPT)[2].split()) or None
    )
