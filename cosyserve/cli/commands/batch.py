"""Speak each row of a file into a folder, and score the results."""

import argparse
import contextlib
import hashlib
import json
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from cosyserve.cli.options import add_engine_flags, add_speech_flags, engine_arguments, speech_arguments
from cosyserve.cli.text_input import add_reading_flags, decode_text
from cosyserve.errors import CosyserveError, InvalidRequestError
from cosyserve.files import expanded
from cosyserve.options import EngineOptions

if TYPE_CHECKING:
    from cosyserve.batch.manifest import Manifest
    from cosyserve.batch.rows import BadRow
    from cosyserve.batch.scores import Judges
    from cosyserve.batch.speaking import Job

logger = logging.getLogger(__name__)

T = TypeVar("T")
_WHISPER = "openai/whisper-base"
_SAME_SOUND = ("device", "eager", "fuse", "cache_gb")  # a batch may be resumed with these changed


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=expanded, metavar="FILE", help=".jsonl, .csv, .tsv, Seed-TTS's .lst, or a text on each line")
    add("-o", "--output", type=expanded, required=True, metavar="DIR", help="for the audio and manifest.jsonl")
    add("--format", choices=("wav", "flac", "mp3", "opus", "aac"), default="wav", help="of the audio (wav)")
    add("--score", action="store_true", help="add word error, speaker similarity and DNSMOS; needs cosyserve[score]")
    add("--whisper", metavar="MODEL", help=f"who listens for --score: a hub id or a folder ({_WHISPER})")
    add("--sample-rate", type=int, metavar="HZ", help="8000 to 48000 (24000)")
    add_reading_flags(parser)
    add_speech_flags(parser)
    add_engine_flags(parser)


def run(args: argparse.Namespace) -> None:
    from cosyserve.batch.manifest import open_manifest
    from cosyserve.batch.rows import BadRow, read_rows

    rows = read_rows(decode_text(args.file.read_bytes(), str(args.file), args.encoding), args.file)
    defaults, arguments = _defaults(args), engine_arguments(args)
    usual: dict[str, Any] = vars(EngineOptions()) | {"model": None, "voice_aliases": {}}
    sound = {name: value for name, value in arguments.items() if value != usual[name] and name not in _SAME_SOUND}
    if "lexicon" in sound:  # each line of the manifest has these
        sound["lexicon"] = hashlib.sha256(json.dumps(sound["lexicon"], sort_keys=True).encode()).hexdigest()

    from tqdm.contrib.logging import logging_redirect_tqdm

    from cosyserve.batch.scores import Judges, summary
    from cosyserve.batch.speaking import Job, plan

    judges = Judges(args.whisper or _WHISPER) if args.score else None
    with open_manifest(args.output) as manifest, logging_redirect_tqdm():
        planned = list(plan(args.file.name, rows, defaults, sound, args.format, manifest))
        for bad in planned:
            if isinstance(bad, BadRow):
                _report(bad)
        jobs = [job for job in planned if isinstance(job, Job)]
        failed = _work(jobs, manifest, judges, arguments, defaults)
        manifest.tidy([job.name for job in jobs])
    entries = [manifest.entries[job.name] for job in jobs if job.line not in failed]
    seconds = sum(entry["seconds"] for entry in entries)
    print(f"{len(entries)} of {len(rows)} spoken, with {seconds:.0f} s of audio: {manifest.path}")
    if cut := sum(entry["finish_reason"] == "length" for entry in entries):
        logger.warning('In %d rows the model ran into its limit, so words may be missing. Look for "length".', cut)
    for line in summary(entries) if judges else ():
        print(line)
    if len(entries) < len(rows):
        raise CosyserveError(
            f"{len(rows) - len(entries)} of {len(rows)} rows failed. The same command tries them again."
        )


def _defaults(args: argparse.Namespace) -> dict[str, Any]:
    """What would fail every row is refused here."""
    from cosyserve.audio.encode import ENCODERS
    from cosyserve.audio.shape import Shaper
    from cosyserve.text.language import resolve

    rate = ENCODERS[args.format].usual_rate if args.sample_rate is None else args.sample_rate
    Shaper(1.0 if args.speed is None else args.speed, rate)
    ENCODERS[args.format](rate)
    resolve(args.language)
    if args.ref_text and not args.ref_audio:
        raise InvalidRequestError("--ref-text is the transcript of --ref-audio, which is missing.")
    if args.whisper and not args.score:
        raise InvalidRequestError("--whisper chooses who listens for --score, which is missing.")
    clip = args.ref_audio and str(expanded(args.ref_audio).absolute())
    given = speech_arguments(args) | {"voice": args.voice, "ref_audio": clip, "sample_rate": args.sample_rate}
    return {name: value for name, value in given.items() if value is not None}


def _work(
    jobs: list["Job"],
    manifest: "Manifest",
    judges: "Judges | None",
    arguments: dict[str, Any],
    defaults: dict[str, Any],
) -> set[int]:
    """Gives the lines that failed. The model is loaded only if something is left to do."""
    from cosyserve.batch.rows import BadRow
    from cosyserve.batch.scores import similarity
    from cosyserve.batch.speaking import speak_all
    from cosyserve.engine.engine import Engine

    def unscored() -> list["Job"]:
        made = (job for job in jobs if job.line not in failed)
        return [job for job in made if judges and not judges.have_scored(manifest.entries[job.name])]

    failed: set[int] = set()
    new = [job for job in jobs if not job.done]
    if len(new) < len(jobs):
        logger.info("Already made: %d of %d.", len(jobs) - len(new), len(jobs))
    if not (new or unscored()):
        return failed
    with Engine(**arguments) as engine:
        if new:  # a wrong flag is one error, and not one for each row
            engine.stream("Hello.", **{name: value for name, value in defaults.items() if name != "seed"}).close()
        if replaced := sum(job.replaces for job in new):
            logger.warning("Takes that are replaced, since their rows or the flags have changed: %d.", replaced)
        with contextlib.closing(speak_all(engine, new, manifest)) as ended:
            for outcome in _progress(ended, len(new), "speaking"):
                if isinstance(outcome, BadRow):
                    failed.add(_report(outcome))
        similarities, device = {}, engine.lifecycle.platform.device
        for job in _progress(left := unscored(), len(left), "comparing voices"):
            try:
                similarities[job.name] = similarity(engine.frontend.voices, manifest, manifest.entries[job.name])
            except InvalidRequestError as error:  # its voice or clip has gone since it was spoken
                failed.add(_report(BadRow(job.line, f"It can't be scored. {error}")))
    for _ in _progress(judges.score(manifest, similarities, device), len(similarities), "scoring") if judges else ():
        pass
    return failed


def _progress(items: Iterable[T], total: int, title: str) -> Iterable[T]:
    from tqdm import tqdm

    return tqdm(items, title, total, unit="row", disable=None if total else True)


def _report(bad: "BadRow") -> int:
    logger.error("Line %d: %s", bad.line, bad.cause)
    return bad.line
