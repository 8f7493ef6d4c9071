"""A request's id, and its one line in the log. The line holds no query, header or body, so no text and no key."""

import contextlib
import logging
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from cosyserve.server.limits import HungUpError, StalledError
from cosyserve.speech import Speech

logger = logging.getLogger(__name__)


@dataclass
class Record:
    id: str = field(default_factory=lambda: f"req_{secrets.token_hex(12)}")
    began: float = field(default_factory=time.perf_counter)
    status: int | None = None
    outcome: Literal["complete", "hung_up", "stalled", "idle", "failed"] | None = None
    first_audio: float | None = None  # seconds after `began`
    audio_seconds: float = 0

    def count(self, chunk: Speech) -> None:
        if self.first_audio is None:
            self.first_audio = time.perf_counter() - self.began
        self.audio_seconds += chunk.duration


@contextlib.contextmanager
def recorded(method: str, path: str, client: str | None) -> Iterator[Record]:
    """Around all that is done for a request or a conversation. A client that goes or stalls ends it quietly."""
    record = Record()
    try:
        yield record
    except* HungUpError:
        pass
    except* StalledError:
        record.outcome = "stalled"
    finally:
        line = f"{method[:20]} {quote(path[:100], errors='replace')} {record.status or '-'} id={record.id}"
        line += f" client={quote((client or '-')[:100], ':')} seconds={time.perf_counter() - record.began:.3f}"
        if record.first_audio is not None:
            line += f" first_audio={record.first_audio:.3f} audio_seconds={record.audio_seconds:.2f}"
        logger.info("%s outcome=%s", line, record.outcome or "hung_up")
