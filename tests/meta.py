"""The full-size runners on the meta device, which raises at any host wait, data-dependent shape or stray CPU tensor."""

import torch

from cosyserve.models.config import ModelConfig
from cosyserve.models.flow import Flow
from cosyserve.models.lm import Lm
from cosyserve.models.vocoder import Vocoder
from cosyserve.runner.flow import FlowRow, FlowRunner, FlowSolver
from cosyserve.runner.lm import LAST_TOKEN, LmRow, LmRunner
from cosyserve.runner.platforms import Platform
from cosyserve.runner.vocoder import VocoderRow, VocoderRunner
from cosyserve.voices.voice import synthetic_voice
from tests.support import random_ids, sampling


def meta_steps(dtype=torch.bfloat16, config=None, bindings=(None, None), int8=False, **options):
    """For each stage, a function that runs one step of it for a number of streams at different positions."""
    config, platform = config or ModelConfig(), Platform("cuda", torch.device("meta"), dtype, **options)
    with torch.device("meta"):
        lm, flow, vocoder = Lm(config.lm).to(dtype), Flow(config.flow), Vocoder(config.vocoder)
    flow.dit.to(dtype)
    vocoder.pitch.double()
    for network in (lm, flow, vocoder):
        network.requires_grad_(False)
    lm = LmRunner(lm, platform, 96, 256, 512)
    flow = FlowRunner(FlowSolver(flow, platform), platform, 64, 32, bindings[1], int8)
    vocoder = VocoderRunner(vocoder, platform, bindings[0])
    prompt = synthetic_voice(config.flow).prompt

    def lm_step(streams, inputs=9):
        rows = [
            LmRow([LAST_TOKEN], 40 + i, [2 * i, 2 * i + 1], sampling().draw(i, 0, 3, 6561)) for i in range(1, streams)
        ]
        return lm.run([LmRow(random_ids(inputs, 0), 0, [0], sampling().draw(0, 0, 2, 6561), [5, 6]), *rows])[0]

    def flow_step(streams):
        return flow.run([FlowRow(prompt, random_ids(200, i), i, list(range(i + 1))) for i in range(streams)])[0]

    def vocoder_step(streams):
        rows = [VocoderRow(vocoder.start, i, 50 - i, i == 1) for i in range(streams)]
        return vocoder.run(rows, torch.empty(streams, 50, 80, device="meta")).samples

    return {"lm": lm_step, "flow": flow_step, "vocoder": vocoder_step}
