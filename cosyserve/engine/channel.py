"""Carries one request's audio from the loop's thread to a reader, sync or async."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable

from cosyserve.models.config import SAMPLE_RATE
from cosyserve.speech import Speech

MAX_UNREAD = 30 * SAMPLE_RATE  # past this the request waits for its reader, until half of it is read


class Channel:
    def __init__(self) -> None:
        self.on_room: Callable[[], None] = lambda: None
        self._items: deque[Speech | BaseException] = deque()
        self._changed = threading.Condition()
        self._wake: Callable[[], object] | None = None
        self._unread = 0
        self._full = False

    def put(self, item: Speech | BaseException) -> bool:
        """Whether the reader is now so far behind that the writer should wait for `on_room`."""
        with self._changed:
            self._items.append(item)
            self._unread += len(item.samples) if isinstance(item, Speech) else 0
            self._full |= self._unread > MAX_UNREAD
            self._changed.notify()
            wake, self._wake = self._wake, None
            if wake:
                with contextlib.suppress(RuntimeError):  # the reader's event loop has closed
                    wake()
            return self._full

    def get(self) -> Speech:
        with self._changed:
            self._changed.wait_for(lambda: self._items)
            item = self._items.popleft()
            if isinstance(item, BaseException):
                raise item
            self._unread -= len(item.samples)
            if self._full and self._unread <= MAX_UNREAD // 2:
                self._full = False
                self.on_room()
            return item

    async def aget(self) -> Speech:
        arrived, loop = asyncio.Event(), asyncio.get_running_loop()
        with self._changed:
            if self._items:
                return self.get()
            self._wake = lambda: loop.call_soon_threadsafe(arrived.set)
        await arrived.wait()
        return self.get()
