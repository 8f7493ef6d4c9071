"""Loads the LM and the flow for the native kernels, a layer at a time, and says what their trials must show."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import CHUNK_FRAMES, CHUNK_TOKENS, LOOKAHEAD_TOKENS, MEL_BINS
from cosyserve.models.flow import LOOKBACK_TOKENS, Flow
from cosyserve.models.lm import Lm, one_shot_input
from cosyserve.models.weights import N, StoredNetwork
from cosyserve.runner.flow import FlowSolver
from cosyserve.runner.kernel_set import KernelSet, kernels_for
from cosyserve.runner.kernels.native.layers import Bits
from cosyserve.runner.kernels.native.trial import Trial, Verdict, distance
from cosyserve.runner.kernels.native.verdicts import Record
from cosyserve.runner.lm_attention import BLOCK_SIZE, LmBatch
from cosyserve.runner.platforms import Platform

LM_LIMIT = 2  # times the error that bfloat16 products leave in the logits
MEL_LIMIT = 0.025  # a cosine of 0.9997, which leaves room for inputs that are harder than the probe's


def lm_logits(lm: Lm, ids: list[int], kernels: KernelSet) -> Tensor:
    """At every position of one sequence."""
    config, blocks = lm.config, -(-len(ids) // BLOCK_SIZE)
    cache = torch.zeros(config.layers, blocks * BLOCK_SIZE, 2, config.kv_heads, config.head_size)
    positions = torch.arange(len(ids))
    batch = LmBatch(positions, positions * 0, positions, positions[None], torch.arange(blocks).repeat(2, 1))
    return lm(torch.tensor(ids), positions, kernels.lm_attention(config, cache, batch), kernels.ops)


def _linears(network: nn.Module) -> list[str]:
    return [name for name, module in network.named_modules() if isinstance(module, nn.Linear)]


class NativeLoader:
    """A trial runs on made-up inputs, since no voice is enrolled yet. Its verdict is kept in `folder`."""

    def __init__(self, platform: Platform, folder: Path) -> None:
        self._platform, self._folder = platform, folder
        self._native, self._plain = kernels_for(platform), kernels_for(replace(platform, native=None))

    def load_lm(self, checkpoint: Checkpoint) -> Lm:
        record = Record(self._folder, "LM", checkpoint.source(checkpoint.lm_file), checkpoint.config.lm)
        return self.pack_lm(checkpoint.open_lm(), record)

    def pack_lm(self, stored: StoredNetwork[Lm], record: Record) -> Lm:
        """A step is bound by reading the weights, so 16-bit inputs cost it little."""
        config, random = stored.network.config, np.random.RandomState(0)
        text, speech = random.randint(config.text_vocabulary, size=22), random.randint(config.sos, size=40)
        probe = partial(lm_logits, stored.network, one_shot_input(config, text.tolist(), speech.tolist()))

        def judge(trial: Trial) -> Verdict:
            rounded = trial.plain(partial(probe, self._plain), torch.bfloat16)
            expected = trial.plain(partial(probe, self._plain))
            return trial.fit(partial(probe, self._native), expected, LM_LIMIT * distance(rounded, expected))

        return self._pack(stored, dict.fromkeys(_linears(stored.network), Bits.W8_X16), record, judge)

    def load_flow(self, checkpoint: Checkpoint) -> Flow:
        config, random = checkpoint.config.flow, torch.Generator().manual_seed(0)
        record = Record(self._folder, "flow", checkpoint.source(checkpoint.flow_file), config)
        stored = checkpoint.open_flow()
        span = LOOKBACK_TOKENS + CHUNK_TOKENS + LOOKAHEAD_TOKENS
        tokens = torch.randint(config.speech_vocabulary, (1, span), generator=random)
        speaker = torch.randn(1, config.speaker_size, generator=random)
        given = tokens, torch.zeros(1, CHUNK_FRAMES, MEL_BINS), speaker, torch.zeros(1, dtype=torch.int64)

        def probe(kernels: KernelSet) -> Tensor:
            solver, visible = FlowSolver(stored.network, self._platform), torch.ones(2, 1, 1, CHUNK_FRAMES).bool()
            return solver.solve(*given, lambda _, rows: kernels.whole_context(visible[:rows]), ops=kernels.ops)[0]

        def judge(trial: Trial) -> Verdict:
            return trial.fit(partial(probe, self._native), trial.plain(partial(probe, self._plain)), MEL_LIMIT)

        # The layers outside the blocks are small, and the whole signal passes through them.
        layers = [name for name in _linears(stored.network) if not name.startswith("modulator")]
        least = {name: Bits.W8_X8 if "blocks" in name else Bits.W16_X16 for name in layers}
        return self._pack(stored, least, record, judge)

    def _pack(
        self, stored: StoredNetwork[N], least: dict[str, Bits], record: Record, judge: Callable[[Trial], Verdict]
    ) -> N:
        platform = self._platform
        assert platform.native
        # The LM's embedding is larger than all its packed layers.
        dtypes = {"embedding": torch.bfloat16, **{f"{name}.weight": None for name in least}}
        network = stored.fill(platform.device, lambda name: dtypes.get(name, torch.float32))

        def read(name: str) -> Tensor:
            return stored.read(f"{name}.weight", platform.device, torch.float32)

        trial = Trial(network, least, read, platform.native)
        if not platform.trial:
            trial.pack(least)
        elif verdict := record.read(least):
            trial.pack(verdict.bits)
        else:
            record.write(judge(trial))
        return network
