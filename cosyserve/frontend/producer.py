"""Makes a request's segments as the loop asks for them, on a thread of its own: a user's iterator may block."""

import contextvars
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Producer(Generic[T]):
    def __init__(self, items: Iterator[T], on_stop: Callable[[], None] = lambda: None) -> None:
        self._items, self._on_stop = items, on_stop
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()  # which, unlike a semaphore, a finalizer may use
        self._stopped = False

    def start(self, give: Callable[[T | None], None], fail: Callable[[BaseException], None]) -> None:
        """`give` gets each item and then None, unless `fail` gets what the iterator raised."""
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(self._run, give, fail), name="cosyserve-text", daemon=True).start()

    def allow(self, count: int) -> None:
        """Lets it make so many more."""
        for _ in range(count):
            self._room.put(None)

    def stop(self) -> None:
        self._stopped = True
        self._on_stop()
        self.allow(1)

    def _run(self, give: Callable[[T | None], None], fail: Callable[[BaseException], None]) -> None:
        try:
            while True:
                self._room.get()
                if self._stopped:
                    return
                give(item := next(self._items, None))
                if item is None:
                    return
        except BaseException as error:
            fail(error)
        finally:
            self._items = iter(())  # so that the text is freed now, and a generator's clean-up runs on this thread
