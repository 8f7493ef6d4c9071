"""Writing a file so that a failure leaves the old one, and no reader sees half of the new one.

The standard library has no call for this, and the engine must run on a machine with no other package for it.
"""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path, draft_name: str | None = None) -> Iterator[BinaryIO]:
    """A draft that takes the path's place only once it is whole.

    Writers that take turns under a lock share a `draft_name`, so that those that are killed leave one draft at most.
    """
    target = path.resolve()  # a link stays a link
    draft = target.with_name(draft_name or f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
