"""Word error, speaker similarity and DNSMOS for a batch's files, and their summary."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from cosyserve.audio.clips import Samples
from cosyserve.audio.decode import decode, read_clip
from cosyserve.audio.packages import need, need_onnxruntime
from cosyserve.batch.manifest import Entry, Manifest
from cosyserve.batch.whisper import BATCH, BY_CHARACTER, RATE, Whisper, heard_rate, language_of
from cosyserve.voices.library import VoiceLibrary

WORST = 5
_SPEAKER_SECONDS = 30
_FEWEST_SAMPLES = RATE // 2  # the speaker encoder needs a few frames, and DNSMOS repeats a clip until it is 9 s long


def _samples(manifest: Manifest, entry: Entry) -> Samples:
    samples = heard_rate(*decode((manifest.folder / entry["audio"]).read_bytes(), math.inf))
    return np.pad(np.clip(samples, -1, 1), (0, max(0, _FEWEST_SAMPLES - len(samples))))


def _language(entry: Entry) -> str:
    return language_of(entry["text"], entry["options"].get("language"))


def similarity(voices: VoiceLibrary, manifest: Manifest, entry: Entry) -> float:
    """The cosine between the file and its voice, by the model's own speaker encoder."""
    options = entry["options"]
    if "ref_audio" in options:
        voice = voices.reference(read_clip(options["ref_audio"]), options.get("ref_text"))
    else:
        voice = voices.get(options.get("voice"))
    speaker = voices.speaker_of(_samples(manifest, entry)[: _SPEAKER_SECONDS * RATE], RATE)
    return round(float(torch.cosine_similarity(speaker, voice.prompt.speaker, 0)), 4)


class Judges:
    """Loaded before anything is spoken, so that a missing package or model is known at once."""

    def __init__(self, whisper: str) -> None:
        need_onnxruntime("--score")
        self._dnsmos = need("speechmos.dnsmos", "--score", "score")
        self._name, self._whisper = whisper, Whisper(whisper)

    def have_scored(self, entry: Entry) -> bool:
        return bool(entry.get("scores", {}).get("whisper") == self._name)

    def score(self, manifest: Manifest, similarities: dict[str, float], device: torch.device) -> Iterator[str]:
        """Adds the scores of the files named in `similarities` to the manifest, and gives each name as it does."""
        self._whisper.model.to(device)
        entries = sorted((manifest.entries[name] for name in similarities), key=_language)
        for language, group in itertools.groupby(entries, _language):
            while batch := list(itertools.islice(group, BATCH)):
                clips = [_samples(manifest, entry) for entry in batch]
                for entry, clip, heard in zip(batch, clips, self._whisper.transcribe(clips, language), strict=True):
                    errors, units = self._whisper.errors(entry["text"], heard, language)
                    sound = self._dnsmos.run(clip, RATE)
                    scores = {
                        "whisper": self._name,
                        "heard": heard,
                        "unit": "character" if language in BY_CHARACTER else "word",
                        "errors": errors,
                        "units": units,
                        "similarity": similarities[entry["audio"]],
                        "dnsmos_p808": round(float(sound["p808_mos"]), 3),
                        "dnsmos_overall": round(float(sound["ovrl_mos"]), 3),
                    }
                    manifest.note(entry | {"scores": scores})
                    yield entry["audio"]


def _error(entry: Entry) -> float:
    return float(entry["scores"]["errors"] / max(1, entry["scores"]["units"]))


def summary(entries: Sequence[Entry]) -> Iterator[str]:
    """Lines for a terminal. Users' text is quoted, so that it can't hold a control code."""
    for unit in ("word", "character"):
        if rows := [entry for entry in entries if entry["scores"]["unit"] == unit]:
            errors, units = (sum(entry["scores"][key] for entry in rows) for key in ("errors", "units"))
            mean = statistics.fmean(map(_error, rows))
            yield f"{unit} error: {errors / max(1, units):.2%} ({errors} of {units}); the rows' mean is {mean:.2%}"
    for entry in sorted(filter(_error, entries), key=_error, reverse=True)[:WORST]:
        heard = entry["scores"]["heard"]
        yield f"  {_error(entry):.0%} {entry['audio']}: {entry['text']!r:.200} was heard as {heard!r:.200}"
    titles = {
        "similarity": "speaker similarity",
        "dnsmos_p808": "DNSMOS P.808",
        "dnsmos_overall": "DNSMOS P.835 overall",
    }
    for key, title in titles.items() if entries else ():
        values = sorted((entry["scores"][key], entry["audio"]) for entry in entries)
        yield f"{title}: {statistics.fmean(value for value, _ in values):.3f}"
        yield "  lowest: " + ", ".join(f"{value:.2f} {name}" for value, name in values[:WORST])
