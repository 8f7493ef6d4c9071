"""A real `cosyserve serve` process on a free loopback port."""

import contextlib
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[str]
    _lines: list[str]

    def log(self) -> str:
        """All that it has written so far."""
        return "".join(self._lines)


@contextlib.contextmanager
def server_process(
    flags: Sequence[str] = (), env: Mapping[str, str] | None = None, module: str = "cosyserve"
) -> Iterator[Server]:
    """Entered once it is ready. It has no keys but those in `flags` and `env`."""
    command = [sys.executable, "-m", module, "serve", "--port", "0", *flags]
    inherited = {name: value for name, value in os.environ.items() if not re.fullmatch("COSYSERVE_.*_KEY", name)}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env={**inherited, **(env or {})}
    ) as process:
        assert process.stdout is not None
        lines: list[str] = []

        def collect(output: Iterator[str]) -> None:
            for line in output:
                lines.append(line)

        drain = threading.Thread(target=collect, args=[process.stdout])  # or a full pipe would stall the server
        try:
            while not (ready := re.search(r"Ready at (\S+)", "".join(lines))):
                if not (line := process.stdout.readline()):
                    raise RuntimeError(f"The server ended before it was ready:\n{''.join(lines)}")
                lines.append(line)
            drain.start()
            yield Server(ready[1], process, lines)
        finally:
            process.terminate()
            if drain.is_alive():
                drain.join()


@contextlib.contextmanager
def serving(flags: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
    """Its URL and its start-up log."""
    with server_process(flags) as server:
        yield server.url, server.log()
