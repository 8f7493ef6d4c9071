"""Users' paths, and writing a file so that a failure leaves the old one, and no reader sees half of the new one.

The standard library has no call for this, and the engine must run on a machine with no other package for it.
"""

import contextlib
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# Python lets these end the process with no `finally` run. Windows has no SIGHUP.
_ENDINGS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))


def expanded(path: str | os.PathLike[str]) -> Path:
    """As a shell does it: `~nobody` stays as it is, where pathlib would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextlib.contextmanager
def replacing(path: Path, draft_name: str | None = None) -> Iterator[BinaryIO]:
    """A draft that takes the path's place only once it is whole.

    Writers that take turns under a lock share a `draft_name`, so that those that are killed leave one draft at most.
    """
    target = path.resolve()  # a link stays a link
    draft = target.with_name(draft_name or f".{uuid.uuid4().hex}.tmp")
    with _removed_after(draft):
        with draft.open("wb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


@contextlib.contextmanager
def _removed_after(draft: Path) -> Iterator[None]:
    """Also if a signal ends the process meanwhile, which it still does at once. A program's own handler is left alone.

    Only the main thread can handle signals, so another thread's draft has no such care.
    """

    def remove() -> None:
        with contextlib.suppress(OSError):
            draft.unlink()

    def end(number: int, _frame: object) -> None:
        remove()
        signal.signal(number, before[number])  # the default, or that of an outer draft
        signal.raise_signal(number)
        raise SystemExit(128 + number)  # a container's first process outlives its own signal

    on_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _ENDINGS if on_main}
    before = {
        number: handler
        for number, handler in handlers.items()
        if handler == signal.SIG_DFL or getattr(handler, "__code__", None) is end.__code__
    }
    try:
        for number in before:
            signal.signal(number, end)
        yield
    finally:
        remove()
        for number, handler in before.items():
            signal.signal(number, handler)
