"""From text and a voice to parts, lazily. None of it runs on the loop's thread."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from cosyserve.engine.caps import cap_for, cap_under_load
from cosyserve.engine.layout import PAUSES, Layout
from cosyserve.engine.options import MAX_INSTRUCTIONS, check_string
from cosyserve.engine.request import Part
from cosyserve.engine.token_mode import TokenMode
from cosyserve.errors import CheckpointError, InvalidRequestError
from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import SpeechRules
from cosyserve.text.script import Line, script
from cosyserve.text.streamed import ScriptWriter, WordWriter
from cosyserve.text.tokenizer import END_OF_PROMPT, TextTokenizer
from cosyserve.voices.library import Voice

logger = logging.getLogger(__name__)

_REMEDY = "Leave it out, or use a model that has it, such as cosyvoice3."


@dataclass(frozen=True)
class Reading:
    """How one request's text is to be read."""

    layout: Layout
    cap: Callable[[], int]  # text ids in a segment that is cut now
    language: str | None
    normalize: bool


class Frontend:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._config = config = checkpoint.config
        self._lowest_cap = config.rules.segment_cap
        self._has_shortened = False
        self._tokenizer = TextTokenizer(checkpoint.text_folder)
        if self._tokenizer.size > config.lm.text_vocabulary:
            raise CheckpointError(
                f"{checkpoint.text_folder / 'vocab.json'} and the tags make {self._tokenizer.size} ids, "
                f"but the LM has {config.lm.text_vocabulary}."
            )
        # Both layouts are built on the system prompt and its marker.
        self.modes = frozenset({"instructions", "token_text"} if config.rules.system_prompt else ())

    def reading(
        self,
        voice: Voice,
        flow_pages: float = math.inf,
        page_share: Callable[[], float] = lambda: math.inf,
        *,
        instructions: str = "",
        language: str | None = None,
        normalize: bool = True,
    ) -> Reading:
        if not isinstance(normalize, bool):
            raise InvalidRequestError(f"normalize must be true or false, not {normalize!r:.40}.", "normalize")
        return Reading(self._layout(voice, instructions), self._cap(voice, flow_pages, page_share), language, normalize)

    def _without_system(self, text: str) -> str:
        """Instructions and transcripts copied from upstream's examples begin with the system prompt."""
        return text.strip().removeprefix(self._config.rules.system_prompt or SpeechRules.system_prompt).strip()

    def _layout(self, voice: Voice, instructions: str) -> Layout:
        rules, encode, marker = self._config.rules, self._tokenizer.encode, self._tokenizer.end_of_prompt
        check_string(instructions, "instructions", MAX_INSTRUCTIONS, "The text of the instructions")
        if instructions := self._without_system(instructions.replace(END_OF_PROMPT, " ")):
            if "instructions" not in self.modes:
                raise InvalidRequestError(f"This model has no mode for instructions. {_REMEDY}", "instructions")
            return Layout(self._config, [*encode(f"{rules.system_prompt} {instructions}"), marker])
        system = [*encode(rules.system_prompt), marker] if rules.system_prompt else []
        said = self._without_system((voice.transcript or "").rpartition(END_OF_PROMPT)[2])
        transcript = voice.transcript_ids or encode(said)
        if not (rules.prompt_in_lm and transcript and voice.prompt.tokens):  # with no speech, it would be spoken
            return Layout(self._config, system)
        return Layout(self._config, system, transcript, voice.prompt.tokens)

    def _cap(self, voice: Voice, flow_pages: float, page_share: Callable[[], float]) -> Callable[[], int]:
        rules, prompt_tokens = self._config.rules, len(voice.prompt.tokens)
        usual = cap_for(rules, flow_pages, prompt_tokens)
        if usual < self._lowest_cap:
            self._lowest_cap = usual
            logger.warning("The cache is small, so text is cut into segments of %d ids. Raise --cache-gb.", usual)

        def current() -> int:
            if (share := page_share()) == math.inf or (cap := cap_under_load(rules, share, prompt_tokens)) >= usual:
                return usual
            if not self._has_shortened:
                self._has_shortened = True
                logger.warning("The flow's cache is short, so segments are cut shorter under load. Raise --cache-gb.")
            return cap

        return current

    def warm_up(self) -> None:
        """Loads what reads numbers, in each language that has it."""
        for text in ("It is 12:30, and $3.50.", "现在是12点。"):
            list(script(text, self._count, self._config.rules.segment_cap))

    def _count(self, text: str) -> int:
        return len(self._tokenizer.encode(text))

    def whole(self, text: str, how: Reading) -> Iterator[Part]:
        return self._parts(script(text, self._count, how.cap, language=how.language, normalize=how.normalize), how)

    def by_sentence(self, fragments: Iterable[str], how: Reading) -> Iterator[Part]:
        writer = ScriptWriter(self._count, how.cap, language=how.language, normalize=how.normalize)

        def lines() -> Iterator[Line]:
            for fragment in fragments:
                yield from writer.write(fragment)
            yield from writer.close()

        return self._parts(lines(), how)

    def by_token(self, fragments: Iterable[str], how: Reading) -> Iterator[Part]:
        if "token_text" not in self.modes:
            raise InvalidRequestError(f"This model has no mode for text token by token. {_REMEDY}", "text_mode")
        writer = WordWriter(language=how.language, normalize=how.normalize)

        def pieces() -> Iterator[str]:
            for fragment in fragments:  # by the character, so that no cut depends on how the text arrived
                yield from filter(None, map(writer.write, fragment))
            yield writer.close()

        return TokenMode(how.layout, self._tokenizer.encode, how.cap).parts(pieces())

    def _parts(self, lines: Iterable[Line], how: Reading) -> Iterator[Part]:
        pause = 0
        for line in lines:
            yield how.layout.one_shot(self._tokenizer.encode(line.spoken), line.source, pause)
            pause = PAUSES[line.pause]
