"""A replica has no store, so the voices that SSML names are found here, and travel with the text that names them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from concurrent.futures import Executor

from cosyserve.cluster.actor import Fragment
from cosyserve.frontend.options import check_string
from cosyserve.frontend.stage import voice_at
from cosyserve.text import MAX_CHARACTERS
from cosyserve.text.script import ScriptReader
from cosyserve.voices.voice import Voice


class Casting:
    """For one text. `find` gives a name's voice with its key, and may block."""

    def __init__(self, find: Callable[[str], tuple[str, Voice]]) -> None:
        self._find, self._reader = find, ScriptReader()

    def fragment(self, text: str) -> Fragment:
        sent = len(self._reader.voices)
        self._reader.write(text)
        named = list(self._reader.voices.items())[sent:]
        return Fragment(text, {name: voice_at(place, self._find, name) for name, place in named})

    async def fragments(self, source: AsyncIterable[str], threads: Executor) -> AsyncGenerator[Fragment, None]:
        async for text in source:
            check_string(text, "text", MAX_CHARACTERS, "A fragment of the text")
            if self._reader.is_plain:
                yield Fragment(text, {})
            else:
                yield await asyncio.wrap_future(threads.submit(self.fragment, text))
