"""What Whisper hears in speech, and how far that is from the text."""

import itertools
import re
import sys
from collections.abc import Sequence

import torch

from cosyserve.audio.clips import Samples
from cosyserve.audio.features import at_rate
from cosyserve.audio.packages import need
from cosyserve.blame import rule_out_shortage
from cosyserve.errors import ConfigurationError
from cosyserve.text.language import guess, resolve
from cosyserve.text.normalize import normalize
from cosyserve.text.tags import PHONES, SOUNDS

RATE = 16000
BATCH = 10
BY_CHARACTER = ("zh", "yue", "ja", "th", "lo", "km", "my")  # written with no spaces between words
_WINDOW = 30 * RATE


def heard_rate(samples: Samples, rate: int) -> Samples:
    return at_rate(torch.from_numpy(samples), rate, RATE).numpy()


def language_of(text: str, given: str | None) -> str:
    """Its code; or nothing, where Whisper must tell."""
    kind = resolve(given) or guess("", text) or "en"
    code = re.match(r"[a-z]*", (given or "").strip().lower())
    return kind if kind != "other" else code[0] if code and len(code[0]) == 2 else ""


class Whisper:
    def __init__(self, name: str) -> None:
        transformers = need("transformers", "--score", "score")
        self._jiwer = need("jiwer", "--score", "score")
        self._simplified = need("opencc", "--score", "score").OpenCC("t2s").convert
        transformers.logging.set_verbosity_error()  # its own Whisper code sets off its deprecation warnings
        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        try:
            self._processor = transformers.WhisperProcessor.from_pretrained(name)
            self.model = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32).eval()
        except (OSError, ValueError) as error:
            rule_out_shortage(error, name)
            raise ConfigurationError(f"--whisper {name} can't be loaded: {error}") from error

    def transcribe(self, clips: Sequence[Samples], language: str = "en") -> list[str]:
        """At 16 kHz. One that is longer than Whisper's window is heard alone, window by window."""
        heard: list[str] = []
        for long, group in itertools.groupby(clips, lambda clip: len(clip) > _WINDOW):
            while batch := list(itertools.islice(group, 1 if long else BATCH)):
                heard += self._hear(batch, language, long)
        return heard

    def _hear(self, clips: list[Samples], language: str, long: bool) -> list[str]:
        padding = {"truncation": False, "padding": "longest"} if long else {}
        inputs = self._processor(clips, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True, **padding)
        known = f"<|{language}|>" in getattr(self.model.generation_config, "lang_to_id", ())
        told = {"language": language, "task": "transcribe"} if known else {}
        ids = self.model.generate(**inputs.to(self.model.device), return_timestamps=long, **told)
        return [text.strip() for text in self._processor.batch_decode(ids, skip_special_tokens=True)]

    def errors(self, text: str, heard: str, language: str = "en") -> tuple[int, int]:
        """The words that are wrong, missing or added, and the text's words; characters, in some languages."""
        said, got = (self._units(one, language) for one in (text, heard))
        if not said:
            return len(got), 0
        found = self._jiwer.process_words(" ".join(said), " ".join(got))
        return found.substitutions + found.deletions + found.insertions, len(said)

    def _units(self, text: str, language: str) -> list[str]:
        tokenizer = self._processor.tokenizer
        text = re.sub(f"{SOUNDS}|{PHONES}", " ", text)
        if language == "zh":  # Whisper may write digits, and either form of a character
            text = self._simplified(normalize(text, language))
        text = re.sub(r"[()（）\[\]<>]", " ", text)  # or Whisper's normalisers would drop what is inside
        plain = tokenizer.normalize(text) if language == "en" else tokenizer.basic_normalize(text)
        words = [word for word in plain.split() if any(map(str.isalnum, word))]  # it may leave a full stop
        return list("".join(words)) if language in BY_CHARACTER else words
