"""whisper-base's word error with each of the real model's paths turned on in a copy of the starter."""

import argparse
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import yaml

from benchmarks.conversion import SENTENCES, VOICES, WHISPER
from cosyserve import Engine, Speech
from cosyserve.assets import ASSETS
from cosyserve.batch.whisper import Whisper, heard_rate
from cosyserve.models.config import FlowConfig
from cosyserve.models.settings import SETTINGS_FILE
from cosyserve.speech import join

PATHS = ("guidance", "prompt", "streamed", "streamed with a prompt")


def starter_with(path: str, parent: Path) -> Path:
    folder = shutil.copytree(ASSETS / "starter", parent / "model")
    settings = yaml.safe_load((folder / SETTINGS_FILE).read_bytes())
    settings["cosyserve"] |= {"prompt_in_lm": "prompt" in path, "token_text": "streamed" in path}
    if path == "guidance":  # the real model's solver: its rate, its steps and its noise
        settings["flow"]["decoder"]["cfm_params"]["content"]["inference_cfg_rate"] = FlowConfig.guidance
        settings["cosyserve"] |= {"flow_steps": FlowConfig.steps, "flow_noise_scale": FlowConfig.noise_scale}
    (folder / SETTINGS_FILE).write_text(yaml.safe_dump(settings))
    return folder


def spoken(engine: Engine, path: str, text: str, voice: str) -> Speech:
    """Short sentences would go without the transcript, so it is asked for."""
    if "streamed" not in path:
        return engine.speak(text, voice, seed=0, use_transcript="prompt" in path)
    words = (f"{word} " for word in text.split())
    return join(
        list(engine.stream(words, voice, text_mode="token", live=False, seed=0, use_transcript="prompt" in path))
    )


def listen(whisper: Whisper, speeches: Sequence[Speech], sentences: Sequence[str]) -> tuple[float, list[str]]:
    """The word error, and what was heard."""
    heard = whisper.transcribe([heard_rate(speech.samples, speech.sample_rate) for speech in speeches])
    errors, words = map(sum, zip(*map(whisper.errors, sentences, heard), strict=True))
    return errors / words, heard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--count", type=int, default=50, help="how many of the sentences, in the two voices in turn (50)"
    )
    sentences = SENTENCES.read_text(encoding="utf-8").splitlines()[: parser.parse_args().count]
    whisper = Whisper(WHISPER)
    for path in PATHS:
        with tempfile.TemporaryDirectory() as parent, Engine(starter_with(path, Path(parent))) as engine:
            speeches = [spoken(engine, path, text, VOICES[i % 2]) for i, text in enumerate(sentences)]
        print(f"{path}: {listen(whisper, speeches, sentences)[0]:.1%} word error", flush=True)


if __name__ == "__main__":
    main()
