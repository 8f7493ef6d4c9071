"""whisper-base's word error on speech fetched over HTTP, in each built-in voice. Other flags go to `serve`."""

import argparse
import hashlib
from collections.abc import Sequence
from pathlib import Path

import httpx
import jiwer
import numpy as np
import torch
import transformers
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from benchmarks.server import serving
from cosyserve.audio.features import at_rate
from cosyserve.files import replacing
from cosyserve.voices.folders import cache_folder

SENTENCES = Path(__file__).parent.parent / "tests" / "data" / "sentences.txt"
VOICES = ("ljspeech", "john")
WHISPER = "openai/whisper-base"
BATCH = 10


class Listener:
    """What it heard is kept in the cache folder by the audio's hash, so the same samples are never heard twice."""

    def __init__(self) -> None:
        self._processor = WhisperProcessor.from_pretrained(WHISPER)
        self._model = WhisperForConditionalGeneration.from_pretrained(WHISPER).eval()
        self._folder = cache_folder() / "transcripts" / f"{Path(WHISPER).name}-{transformers.__version__}"

    def transcribe(self, pcm: bytes) -> str:
        return self.transcribe_all([pcm])[0]

    def transcribe_all(self, clips: Sequence[bytes]) -> list[str]:
        """Each is 16-bit audio at 24 kHz."""
        self._folder.mkdir(parents=True, exist_ok=True)
        files = [self._folder / hashlib.sha256(clip).hexdigest() for clip in clips]
        new = [(file, clip) for file, clip in zip(files, clips, strict=True) if not file.exists()]
        for batch in (new[start : start + BATCH] for start in range(0, len(new), BATCH)):
            for (file, _), text in zip(batch, self._hear([clip for _, clip in batch]), strict=True):
                with replacing(file) as draft:
                    draft.write(text.encode())
        return [file.read_text(encoding="utf-8") for file in files]

    def _hear(self, clips: Sequence[bytes]) -> list[str]:
        samples = (torch.from_numpy(np.frombuffer(clip, "<i2") / np.float32(32768)) for clip in clips)
        audio = [at_rate(clip, 24000, 16000).numpy() for clip in samples]
        inputs = self._processor(audio, sampling_rate=16000, return_tensors="pt", return_attention_mask=True)
        ids = self._model.generate(**inputs, language="en", task="transcribe", max_new_tokens=100)
        return list(self._processor.batch_decode(ids, skip_special_tokens=True))

    def word_error(self, url: str, voice: str, sentences: Sequence[str]) -> float:
        """Both sides pass through Whisper's English normaliser. Each mishearing is printed."""
        normalise, clips = self._processor.tokenizer.normalize, []
        for seed, sentence in enumerate(sentences):
            body = {"input": sentence, "voice": voice, "response_format": "pcm", "seed": seed}
            response = httpx.post(f"{url}/v1/audio/speech", json=body, timeout=600, trust_env=False)
            clips.append(response.raise_for_status().content)
        said, heard = ([normalise(text) for text in texts] for texts in (sentences, self.transcribe_all(clips)))
        for ours, theirs in zip(said, heard, strict=True):
            if ours != theirs:
                print(f"  {voice}: {ours!r} was heard as {theirs!r}", flush=True)
        return float(jiwer.wer(said, heard))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--sentences", type=Path, default=SENTENCES, help="a file with one on each line")
    args, flags = parser.parse_known_args()
    listener, sentences = Listener(), args.sentences.read_text(encoding="utf-8").splitlines()
    with serving(flags) as (url, _):
        for voice in VOICES:
            print(f"{voice}: {listener.word_error(url, voice, sentences):.1%} word error", flush=True)


if __name__ == "__main__":
    main()
