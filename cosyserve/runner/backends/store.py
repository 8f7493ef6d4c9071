"""Plans and exported graphs on disk, shared between processes. Everything here can be made again.

A file is NAME-KEY-CHECKSUM.SUFFIX, in its tool's own format. With the checksum in the name, one rename publishes both.
What an engine made for itself is NAME-KEY-auto_CHECKSUM.SUFFIX, and only that is ever evicted.
"""

import contextlib
import hashlib
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cosyserve.files import replacing
from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.eviction import least_used, mark_used

logger = logging.getLogger(__name__)

FORMAT = 1  # part of the key
MAX_BYTES = 8 << 30  # of a folder's evictable files: the full-size plans of sixteen sets of weights
AUTO = "auto_"
# With the drafts that killed builds left.
_EVICTABLE = re.compile(rf"(?P<stem>.+-[0-9a-f]{{16}})(?:-{AUTO}[0-9a-f]{{16}}\.\w+|\.tmp)")
T = TypeVar("T")


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@dataclass(frozen=True)
class Entry:
    folder: Path
    name: str
    suffix: str
    key: tuple[object, ...]  # all that the content depends on

    @property
    def stem(self) -> str:
        return f"{self.name}-{_checksum(repr((FORMAT, self.key)).encode())}"

    def load(self, make: Callable[[], bytes], use: Callable[[bytes], T]) -> T:
        """`use` of the stored file, made first if it is missing, damaged or rejected by `use`.

        A folder that can't be written costs a warning, and a new build at each start.
        """
        rejected: set[tuple[Path, int]] = set()
        for _, result in self._usable(use, rejected):  # with no lock, so that a read-only folder serves what it has
            return result
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._locked())
            except OSError as error:
                self._warn_unsaved(error)
                return use(make())
            for _, result in self._usable(use, rejected):
                return result
            data = make()
            try:
                self._publish(data)
            except OSError as error:
                self._warn_unsaved(error)
        return use(data)

    def build(self, make: Callable[[], bytes], force: bool = False) -> tuple[Path, bool]:
        """The stored file, which is never evicted from now on, and whether this call made it."""
        rejected: set[tuple[Path, int]] = set()
        for path, _ in () if force else self._usable(len, rejected):
            if pinned := self._pinned(path):
                return pinned, False
        try:
            with self._locked():
                for path, _ in () if force else self._usable(len, rejected):
                    if pinned := self._pinned(path):
                        return pinned, False
                return self._publish(make(), mark=""), True
        except OSError as error:
            raise BackendError(
                f"Can't write to {self.folder} ({error.strerror or error}). Make room there, or choose another --out."
            ) from error

    def read(self, use: Callable[[bytes], T]) -> T | None:
        """`use` of the stored file, or None if that is missing, damaged or rejected by `use`."""
        return next((result for _, result in self._usable(use, set())), None)

    def write(self, data: bytes) -> bool:
        """Replaces the stored file, unless someone else is doing so. It never waits, and may raise OSError."""
        from filelock import Timeout

        with contextlib.suppress(Timeout), self._locked(wait=False):
            self._publish(data)
            return True
        return False

    def _files(self) -> list[Path]:
        with contextlib.suppress(OSError):
            return sorted(self.folder.glob(f"{self.stem}-*{self.suffix}"))
        return []

    def _usable(self, use: Callable[[bytes], T], rejected: set[tuple[Path, int]]) -> Iterator[tuple[Path, T]]:
        for path in self._files():
            version = path, 0
            try:
                version = path, path.stat().st_mtime_ns  # another process may have mended it since the last look
                if version in rejected:
                    continue
                data = path.read_bytes()
                if not path.stem.endswith(_checksum(data)):
                    raise BackendError("it is damaged or cut off")
                result = use(data)
            except FileNotFoundError:
                continue  # replaced just now
            except (OSError, BackendError) as error:
                rejected.add(version)
                logger.warning("%s can't be used, so it is built again: %s", path, str(error))
            else:
                mark_used(path)
                yield path, result

    def _pinned(self, path: Path) -> Path | None:
        try:
            return path.replace(path.with_name(path.name.replace(f"-{AUTO}", "-")))
        except FileNotFoundError:  # evicted just now
            return None
        except OSError:  # a read-only folder evicts nothing
            return path

    @contextlib.contextmanager
    def _locked(self, wait: bool = True) -> Iterator[None]:
        """The system releases the lock when its holder dies."""
        from filelock import FileLock, Timeout

        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / f"{self.stem}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            if not wait:
                raise
            logger.info("Waiting for another process that is building the %s.", self.name)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _publish(self, data: bytes, mark: str = AUTO) -> Path:
        """Call it under the lock, which is why one name will do for the draft, and for what a killed build left."""
        path = self.folder / f"{self.stem}-{mark}{_checksum(data)}{self.suffix}"
        with replacing(path, f"{self.stem}.tmp") as file:
            file.write(data)
        for old in set(self._files()) - {path}:
            old.unlink(missing_ok=True)
        try:
            self._evict()
        except OSError as error:
            logger.warning("Old files in %s can't be evicted, so it may keep growing: %s", self.folder, error)
        return path

    def _evict(self) -> None:
        """Other entries' files. A reader takes a file whole before it uses it, so losing one costs only a build."""
        from filelock import FileLock, Timeout

        stems = {path: match["stem"] for path in self.folder.iterdir() if (match := _EVICTABLE.fullmatch(path.name))}
        for path in least_used(stems, MAX_BYTES, lambda status: status.st_size):
            lock = self.folder / f"{stems[path]}.lock"
            with contextlib.suppress(Timeout), FileLock(lock, timeout=0):  # held for what is being built, as this is
                path.unlink(missing_ok=True)
                logger.info("Evicted %s, which was used least recently.", path)
                with contextlib.suppress(OSError):  # Windows removes it at its release
                    lock.unlink()

    def _warn_unsaved(self, error: OSError) -> None:
        logger.warning(
            "The %s's %s file can't be kept in %s (%s), so it is built at each start. Set COSYSERVE_PLAN_DIR.",
            *(self.name, self.suffix, self.folder, error.strerror or error),
        )
