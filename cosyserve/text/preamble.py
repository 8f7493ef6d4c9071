"""What CosyVoice's own scripts write in front of a text. The engine lays out the prompt itself, so this is dropped."""

import itertools

from cosyserve.models.config import SpeechRules
from cosyserve.text.tags import END_OF_PROMPT

_LANGUAGE_TAGS = tuple(f"<|{code}|>" for code in ("zh", "en", "ja", "jp", "yue", "ko"))  # of older models
_PROMPTS = ("".join(SpeechRules.system_prompt.split()) + END_OF_PROMPT, END_OF_PROMPT, "")
# With no white space, and the longest first.
_FORMS = tuple(filter(None, map("".join, itertools.product(_PROMPTS, (*_LANGUAGE_TAGS, "")))))
_MOST_HELD = 200  # characters


class Preamble:
    """Holds a text's start back for as long as it may be one."""

    def __init__(self) -> None:
        self._held: str | None = ""

    def write(self, fragment: str) -> str:
        if self._held is None:
            return fragment
        self._held += fragment
        undecided = len(self._held) < _MOST_HELD and any(form.startswith(_bare(self._held)) for form in _FORMS)
        return "" if undecided else self.close()

    def close(self) -> str:
        text, self._held = self._held or "", None
        head = _bare(text[:_MOST_HELD])
        markers = next((form.count(">") for form in _FORMS if head.startswith(form)), 0)
        return text.split(">", markers)[-1]


def _bare(text: str) -> str:
    return "".join(text.split())
