"""A crowd of unlike requests, and the means to compare each with its solo run."""

import torch

from cosyserve.voices.voice import synthetic_voice
from tests.support import error, generating, record_calls, run


def voice(small, tokens, seed=0):
    return synthetic_voice(small.config.flow, tokens, seed).prompt


def run_with_mels(loop, monkeypatch, *requests):
    """Each request's speech, and the mel that its vocoder was given."""
    mels = {request: [] for request in requests}
    with monkeypatch.context() as patch:
        plans = record_calls(
            patch, loop, "_run_wave", lambda plan: [loop.segments[w.segment].request for w in plan.work]
        )

        def note(rows, mel):
            for request, row, frames in zip(plans[-1], rows, mel, strict=False):
                mels[request].append(frames[row.skip : row.skip + row.frames].cpu().clone())

        record_calls(patch, loop.wave.vocoder, "run", note)
        speeches = run(loop, *requests)
    return [(speech, torch.cat(mels[request])) for speech, request in zip(speeches, requests, strict=True)]


def assert_same(ours, solo):
    (speech, mel), (solo_speech, solo_mel) = ours, solo
    assert speech.tokens == solo_speech.tokens
    assert error(mel, solo_mel) < 1e-4
    assert error(speech.samples[:48000], solo_speech.samples[:48000]) < 1e-3
    assert error(speech.samples, solo_speech.samples) < 1e-2


def crowd(small):
    """Eight requests of unequal lengths, in voices of unequal lengths, two of them shared."""
    prompts = [voice(small, tokens, tokens) for tokens in (37, 0, 53, 77, 25, 28)]
    return [generating(prompts[i % 6], 100 - 11 * i, seed=i, inputs=5 + 17 * i) for i in range(8)]
