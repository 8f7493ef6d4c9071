"""Decides what each row still needs, and speaks as many at once as the engine can batch."""

import contextlib
import hashlib
import itertools
import os
import secrets
import unicodedata
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from typing import Any

from cosyserve.audio.encode import encode_whole
from cosyserve.batch.manifest import Entry, Manifest, file_name
from cosyserve.batch.rows import BadRow, Row
from cosyserve.echo import shown
from cosyserve.engine.engine import Engine
from cosyserve.errors import GenerationError, InvalidRequestError
from cosyserve.frontend.options import SEED_BITS

_SPEAKER = ("voice", "ref_audio", "ref_text")


@dataclass(frozen=True)
class Job:
    source: str  # the name of the file of rows
    line: int
    name: str  # of its audio file
    request: Entry  # `id`, `text`, `options` and `engine`: a change in any of them makes it again
    done: bool  # an earlier run has made it
    replaces: bool  # an earlier run has made something else under its name


def plan(
    source: str,
    rows: Sequence[Row | BadRow],
    defaults: dict[str, Any],
    engine: dict[str, Any],
    suffix: str,
    manifest: Manifest,
) -> Iterator[Job | BadRow]:
    """`defaults` are options for the rows that lack them, and `engine` has the arguments that change the sound."""
    lines: dict[str, int] = {}
    clips = set()
    for options in (defaults, *(row.options for row in rows if isinstance(row, Row))):
        with contextlib.suppress(KeyError, ValueError):  # no clip, or no possible path, which fails its own row
            clips.add(os.path.realpath(options["ref_audio"]))
    for row in rows:
        if isinstance(row, BadRow):
            yield row
            continue
        try:
            name = file_name(row.id, suffix)
            # Some file systems see no difference of case or of an accent's form.
            if (line := lines.setdefault(unicodedata.normalize("NFC", name).casefold(), row.line)) != row.line:
                raise InvalidRequestError(f"Line {line} has the id {shown(row.id)} too.")
            request = {"id": row.id, "text": row.text, "options": _options(row, defaults), "engine": engine}
            made, path = manifest.made(name), manifest.folder / name
            done = made is not None and all(made.get(key) == value for key, value in request.items())
            if made and not done and made.get("source") != source:
                other = shown(made.get("source"))
                raise InvalidRequestError(f"{path} was made from {other}, so it is kept. Use another folder or id.")
            if not done and os.path.realpath(path) in clips:
                raise InvalidRequestError(f"{path} is also a row's clip, so it is not written. Use another id.")
            yield Job(source, row.line, name, request, done, made is not None and not done)
        except InvalidRequestError as error:
            yield BadRow(row.line, str(error))


def _options(row: Row, defaults: dict[str, Any]) -> dict[str, Any]:
    if row.options.keys() & _SPEAKER:
        defaults = {name: value for name, value in defaults.items() if name not in _SPEAKER}
    if "seed" in defaults:  # one for each id, so that a text that is repeated has other takes
        digest = hashlib.blake2b(f"{defaults['seed']} {row.id}".encode(), digest_size=SEED_BITS // 8).digest()
        defaults = defaults | {"seed": int.from_bytes(digest)}
    return defaults | row.options


def speak_all(engine: Engine, jobs: Sequence[Job], manifest: Manifest) -> Generator[Job | BadRow, None, None]:
    """Each as it ends. Files are written on the caller's thread, which can clean up after a signal."""
    width = engine.lifecycle.limits.lm_slots
    pool, waiting = ThreadPoolExecutor(width, "cosyserve-batch"), iter(jobs)
    running: dict[Future[tuple[bytes, Entry]], Job] = {}
    try:
        while True:
            for job in itertools.islice(waiting, 2 * width - len(running)):
                running[pool.submit(_speak, engine, job)] = job
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                try:
                    manifest.add(job.name, *future.result())
                except (InvalidRequestError, GenerationError) as error:
                    yield BadRow(job.line, str(error) + f" {job.name} is still the earlier take." * job.replaces)
                else:
                    yield job
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # closing the engine ends those under way


def _speak(engine: Engine, job: Job) -> tuple[bytes, Entry]:
    # The engine would draw a seed too, but might then cut the text by the load, and the take couldn't be made again.
    speech = engine.speak(job.request["text"], **{"seed": secrets.randbits(SEED_BITS)} | job.request["options"])
    facts: Entry = {"seed": speech.seed, "seconds": round(speech.duration, 3), "finish_reason": speech.finish_reason}
    if "remakes" in job.request["options"]:
        facts["faults"] = list(map(asdict, speech.faults))
    audio = encode_whole(job.name.rpartition(".")[2], speech.samples, speech.sample_rate)
    return audio, {"source": job.source} | job.request | facts | {"skipped": speech.skipped}
