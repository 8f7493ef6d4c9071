"""Solves voices' flow prompts ahead of their first request, while the loop has nothing else to do."""

import itertools
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable

from cosyserve.engine.worker import Worker
from cosyserve.errors import InvalidRequestError
from cosyserve.models.prompt import Prompt
from cosyserve.voices.library import MAX_LOADED

logger = logging.getLogger(__name__)

MAX_VOICES = MAX_LOADED // 2  # at one go; more would push those in use out of the library's memory
JOIN_SECONDS = 30  # the garbage collector may close an engine on the very thread that enrols for this one


class Ahead:
    """For one worker, and it ends when that does. Its thread lives only while there are voices to solve."""

    def __init__(self, worker: Worker, prompt_of: Callable[[str], Prompt | None], warned: set[str]) -> None:
        """`warned` holds the voices that have had their warning, and is added to."""
        self.worker, self._prompt_of, self._warned = worker, prompt_of, warned
        self._lists: deque[Iterable[str]] = deque()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, names: Iterable[str]) -> None:
        """They are read on another thread, and solved in order until one has no room."""
        with self._lock:
            self._lists.append(names)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="cosyserve-ahead", daemon=True)
                self._thread.start()

    def join(self) -> None:
        """Once the worker has ended, this takes no longer than the clip that is being enrolled."""
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join(JOIN_SECONDS)

    def _next(self) -> Iterable[str] | None:
        with self._lock:
            if self._lists:
                return self._lists.popleft()
            self._thread = None
            return None

    def _run(self) -> None:
        while (names := self._next()) is not None:
            try:
                for name in itertools.islice(names, MAX_VOICES):
                    if not self._solve(name):
                        break
            except Exception as error:
                logger.warning("Voices can't be prepared ahead, so each is at its first request: %s", error)

    def _solve(self, name: str) -> bool:
        """Whether to go on with the next."""
        if not self.worker.when_idle(lambda _: True):  # loading it may mean enrolling it
            return False
        try:
            prompt = self._prompt_of(name)
        except InvalidRequestError as error:
            if name not in self._warned:
                self._warned.add(name)
                logger.warning("A voice can't be prepared ahead: %s", error)
            return True
        if prompt is None:
            return True
        if not self.worker.when_idle(lambda loop: loop.reserve_prompt(prompt)):
            return False
        while self.worker.when_idle(lambda loop: loop.solve_prompt(prompt)):
            pass
        return True
