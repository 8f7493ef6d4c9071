"""Which voice a name means: a configured alias's, else a built-in one, else a stored one."""

from collections.abc import Mapping

from cosyserve.assets import ASSETS
from cosyserve.audio.clips import read_bundled_clip
from cosyserve.echo import shown
from cosyserve.errors import ConfigurationError, InvalidRequestError, VoiceNotFoundError
from cosyserve.voices.info import MAX_SPELLING, SYNTHETIC, VoiceInfo, bundled, checked_name, folded, reserved_names


def builtin_infos() -> list[VoiceInfo]:
    infos = []
    for name, entry in bundled().items():
        samples, rate = read_bundled_clip(ASSETS / "voices" / f"{name}.wav")
        infos.append(VoiceInfo(name, name, True, entry["transcript"], round(len(samples) / rate, 2), 0))
    return infos


class Names:
    def __init__(self, seeded: bool, aliases: Mapping[str, str]) -> None:
        entries = bundled()
        self.builtin: tuple[str, ...] = (SYNTHETIC,) if seeded else tuple(entries)
        self._standard = {name: name for name in self.builtin}
        for name, entry in entries.items():
            self._standard |= dict.fromkeys([name, *entry["aliases"]], SYNTHETIC if seeded else name)
        self._aliases: dict[str, str] = {}
        if not isinstance(aliases, Mapping):
            raise ConfigurationError(f"Voice aliases must map names to names, not be a {type(aliases).__name__}.")
        for alias, target in aliases.items():
            if not all(
                isinstance(name, str) and len(name) <= MAX_SPELLING and name.strip() for name in (alias, target)
            ):
                raise ConfigurationError(
                    f"A voice alias maps a name to a name, each of 1 to {MAX_SPELLING} characters, "
                    f"not {shown(alias)} to {shown(target)}."
                )
            if folded(alias) in self.builtin:
                raise ConfigurationError(f"{alias!r} is a built-in voice, so it can't be an alias.")
            self._aliases[folded(alias)] = target
        self._reserved = reserved_names() | self._aliases.keys()

    def resolve(self, name: str | None) -> str:
        """A member of `builtin`, or else a name to look for in the store. An alias is followed once."""
        if name is None:
            return self.builtin[0]
        if not isinstance(name, str):
            raise self.unknown(name)
        target = self._aliases.get(folded(name), name)
        return self._standard.get(folded(target), target)

    def is_taken(self, name: str) -> bool:
        return folded(name) in self._reserved

    def check_free(self, name: str) -> str:
        """The name as it will be stored."""
        name = checked_name(name)
        if self.is_taken(name):
            raise InvalidRequestError(f"{name!r} is a built-in voice or an alias. Choose another name.", "name")
        return name

    def unknown(self, name: object) -> VoiceNotFoundError:
        target = self._aliases.get(folded(name)) if isinstance(name, str) else None
        given = f"{name!r:.80}" if isinstance(name, str) else shown(name)
        missing = f"{target!r}, which {given} is an alias of" if target else given
        choices = f"{' or '.join(self.builtin)}, a stored voice, or one of OpenAI's names, such as alloy"
        return VoiceNotFoundError(f"There is no voice {missing}. Use {choices}.", "voice")
