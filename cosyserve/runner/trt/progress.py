"""A build's progress: a bar on a terminal, and now and then a line in the log elsewhere."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15


@contextlib.contextmanager
def progress(trt: Any, network: str) -> Iterator[Any]:
    """An IProgressMonitor. Phases nest and their number isn't known ahead, so it shows the innermost."""
    from tqdm import tqdm

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self._logged = time.monotonic()
            self._steps: dict[str, int] = {}

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            self._steps[phase_name] = num_steps
            self._show(phase_name, 0)

        def step_complete(self, phase_name: str, step: int) -> bool:
            self._show(phase_name, step + 1)
            return not interrupted.is_set()

        def phase_finish(self, phase_name: str) -> None:
            self._steps.pop(phase_name, None)

        def _show(self, phase: str, done: int) -> None:
            bar.total = self._steps.get(phase, done)
            bar.set_description(f"{network}: {phase}", refresh=False)
            bar.update(done - bar.n)
            if bar.disable and time.monotonic() - self._logged > SECONDS_BETWEEN_LINES:
                self._logged = time.monotonic()
                logger.info("The %s's plan: %s, step %d of %d.", network, phase, done, bar.total)

    layout = "{l_bar}{bar}| {n}/{total} [{elapsed}]"
    with _held_interrupt() as interrupted, tqdm(disable=None, leave=False, miniters=0, bar_format=layout) as bar:
        yield Monitor()


@contextlib.contextmanager
def _held_interrupt() -> Iterator[threading.Event]:
    """Notes Ctrl-C and raises it afterwards. Raised inside one of TensorRT's callbacks, it would be swallowed."""
    interrupted = threading.Event()
    on_main = threading.current_thread() is threading.main_thread()
    if not on_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted.is_set():
        raise KeyboardInterrupt
