"""Runs the product's runners on a reference folder's inputs, and measures each output's error."""

import argparse
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load_file

from cosyserve.assets import ASSETS
from cosyserve.cli.options import add_engine_flags, engine_arguments
from cosyserve.models.checkpoint import seeded_checkpoint
from cosyserve.models.lm import one_shot_input
from cosyserve.models.prompt import Prompt
from cosyserve.options import EngineOptions
from cosyserve.runner.flow import FlowRow
from cosyserve.runner.lm import LAST_TOKEN, LmRow
from cosyserve.runner.platforms import choose_platform
from cosyserve.runner.vocoder import VocoderRow
from tests.support import DATA, ROOMY, build_loop, error, sampling

INPUTS = {"prompt_text", "text", "prompt_speech", "speech", "prompt_mel", "speaker", "vocoder_mel"}
TOLERANCES = {
    "lm_logits": 1e-4,
    "lm_greedy": 0,
    "flow_mu": 1e-4,
    "flow_velocity": 1e-4,
    "flow_mel_chunked": 1e-4,
    "flow_mel_full": 1e-4,
    "vocoder_f0": 1e-4,
    "vocoder_source": 1e-3,
    "vocoder_wav": 1e-3,
}


def lm_outputs(runner, given):
    config = runner.lm.config
    ids = one_shot_input(
        config, given["prompt_text"].tolist() + given["text"].tolist(), given["prompt_speech"].tolist()
    )
    blocks = list(range((len(ids) + len(given["lm_greedy"])) // 32 + 1))[::-1]

    def steps(feeds):
        for start in range(0, len(ids) - 1, 128):
            runner.submit([LmRow(ids[:-1][start : start + 128], start, blocks, None)])
        for position, token in enumerate([ids[-1], *feeds]):
            draw = sampling(temperature=0).draw(0, 0, position, config.speech_vocabulary)
            with runner._lane.active():
                outputs = [
                    out[0].cpu().clone() for out in runner.run([LmRow([token], len(ids) - 1 + position, blocks, draw)])
                ]
            yield outputs

    forced = given["speech"][: len(given["lm_logits"]) - 1].tolist()
    return {
        "lm_logits": torch.stack([logits for _, logits in steps(forced)]),
        "lm_greedy": torch.stack([token for token, _ in steps([LAST_TOKEN] * (len(given["lm_greedy"]) - 1))]),
    }


def flow_outputs(runner, given):
    prompt = Prompt(tuple(given["prompt_speech"].tolist()), given["prompt_mel"], given["speaker"])
    whole = FlowRow(prompt, given["speech"].tolist())
    mels, mus, velocities = [], [], []
    for chunk in range(-(-whole.length // 25)):
        row = replace(whole, chunk=chunk, pages=list(range(chunk + 1)))
        for found, output in zip((mels, mus, velocities), runner.run([row]), strict=True):
            found.append(output[:, : row.frames].cpu().clone())
    return {
        "flow_mu": torch.cat(mus, 1)[0],
        "flow_velocity": torch.cat(velocities, 1),
        "flow_mel_chunked": torch.cat(mels, 1)[0, len(prompt.mel) :],
        "flow_mel_full": runner.run_whole([whole])[0, len(prompt.mel) :].cpu(),
    }


def vocode(runner, mel, sizes):
    """F0, source and waveform of a mel that is fed in chunks of these sizes."""
    state, parts = runner.start, []
    for end, size in zip(np.cumsum(sizes), sizes, strict=True):
        row = VocoderRow(state, 0, size, bool(end == len(mel)))
        result = runner.run([row], mel[None, end - size : end].to(state.memory.device))
        pieces = result.f0[0, : row.count], result.source[0, : 480 * row.count], result.samples[0, row.samples]
        parts.append([piece.cpu().clone() for piece in pieces])
        (state,) = result.states
    return [torch.cat(pieces) for pieces in zip(*parts, strict=True)]


def measure(folder, platform, settings=None, expected=None):
    """The error of every output key in the folder."""
    given = load_file(expected or folder / "expected.safetensors")
    length = len(given["prompt_speech"]) + len(given["speech"])
    limits = replace(ROOMY, lm_slots=1, lm_blocks=256, flow_pages=length // 25 + 1, wave_batch=1)
    loop = build_loop(seeded_checkpoint(folder), platform, settings, limits)
    ours = lm_outputs(loop.lm, given)
    with loop.wave._lane.active():
        ours |= flow_outputs(loop.wave.flow, given)
        sizes = [len(chunk) for chunk in given["vocoder_mel"].split(50)]
        outputs = vocode(loop.wave.vocoder, given["vocoder_mel"], sizes)
    ours |= dict(zip(("vocoder_f0", "vocoder_source", "vocoder_wav"), outputs, strict=True))
    return {key: error(ours[key], given[key]) for key in given.keys() - INPUTS}


def measure_full(platform, settings=None):
    """At the real size: the weights are those of `seeded`."""
    return measure(ASSETS / "seeded", platform, settings, DATA / "full.safetensors")


def beyond_tolerance(errors):
    return {key: value for key, value in errors.items() if not value <= TOLERANCES[key]}


if __name__ == "__main__":  # python -m tests.parity [engine flags]: the full-size errors under those flags
    parser = argparse.ArgumentParser()
    add_engine_flags(parser, "seeded")
    chosen = EngineOptions(**engine_arguments(parser.parse_args()))
    found = measure_full(choose_platform(chosen.device, chosen.dtype, chosen.eager, chosen.fuse), chosen)
    print("\n".join(f"{key:18}{found[key]:.1e}" for key in TOLERANCES))
