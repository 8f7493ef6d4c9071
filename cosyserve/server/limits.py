"""Bounds on what clients send, and on how long they may keep the server waiting."""

import asyncio
from collections.abc import Awaitable

MAX_BODY_BYTES = 16 << 20  # 30 s of 48 kHz stereo floats, in base64
MAX_UPLOAD_BYTES = 128 << 20  # multipart, to a route that takes a file: ten minutes of 48 kHz stereo WAV
MAX_HELD_BYTES = 512 << 20  # of all large bodies together
SMALL_BODY_BYTES = 1 << 20  # up to this a body isn't counted, so that uploads can't shut speech out
MIN_BODY_BYTES_PER_SECOND = 8000  # on average; a body that trickles in would keep its place in the queue for good
MAX_MESSAGE_BYTES = 4 << 20  # the longest text, with every character escaped
MAX_JSON_MARKS = 250_000  # the longest text may be nothing else
MAX_WAITING_CHARACTERS = 200_000  # in one conversation
MAX_WAITING_TURNS = 10_000
MAX_CONVERSATIONS = 16  # at once on one connection
MAX_KEYLESS_SOCKETS = 32  # that have yet to send their key in a message, which is read whole


class HungUpError(Exception):
    """The client has gone. This unwinds the work that was being done for it."""


class StalledError(Exception):
    """The client has stopped reading. Until this is raised, the engine only waits for it."""


def json_marks(data: bytes) -> int:
    """A bound on the values in it, without parsing. Millions of them would hold the event loop for seconds."""
    return sum(map(data.count, b"[{,"))


async def unless_stalled(sending: Awaitable[None], seconds: float) -> None:
    try:
        async with asyncio.timeout(seconds):
            await sending
    except TimeoutError:
        raise StalledError from None


class Uploads:
    """The large bodies of the requests under way. The queue alone would let in a full-size one for each place."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}

    def hold(self, request_id: str, size: int) -> bool:
        """Whether there is room for a body that is now known to be so large."""
        if size > self._sizes.get(request_id, SMALL_BODY_BYTES):
            self.release(request_id)
            if sum(self._sizes.values()) + size > MAX_HELD_BYTES:
                return False
            self._sizes[request_id] = size
        return True

    def release(self, request_id: str) -> None:
        self._sizes.pop(request_id, None)
