"""The vocoder as a graph: all that follows the source. F0 and the phase need 64 bits, so they stay in torch."""

import sys

import torch
from torch import Tensor, nn

from cosyserve.models import conv, flow, ops, source, vocoder
from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import CHUNK_FRAMES, MEL_BINS, SAMPLES_PER_FRAME
from cosyserve.models.vocoder import DELAY, LOOKAHEAD_FRAMES, Carry, Vocoder
from cosyserve.runner.backends import plain_ops
from cosyserve.runner.backends.binding import Binding
from cosyserve.runner.backends.graph import ROWS, Axis, Graph, Port, Profile, Signature, Sizes

MOST_FRAMES = CHUNK_FRAMES + LOOKAHEAD_FRAMES  # a last chunk also empties what was held back
PROFILE = Profile({ROWS: 1, "frames": 1}, {ROWS: 4, "frames": MOST_FRAMES}, {ROWS: 32, "frames": MOST_FRAMES})


class VocoderStep(nn.Module):
    """Every layer's history travels in one flat tensor, so a step has few tensors to bind."""

    def __init__(self, network: Vocoder) -> None:
        super().__init__()
        self.network = network
        one = torch.ones(1, dtype=torch.int64)
        carry = Carry(None, one, one > 0, one > 0, ops.Ops())
        network.synthesize(torch.zeros(1, 1 + LOOKAHEAD_FRAMES, MEL_BINS), torch.zeros(1, 2 * SAMPLES_PER_FRAME), carry)
        self.shapes = [history.shape[1:] for history in carry.after]

    def forward(
        self, mel: Tensor, excitation: Tensor, count: Tensor, first: Tensor, last: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        parts = memory.split([shape.numel() for shape in self.shapes], 1)
        histories = [part.reshape(-1, *shape) for part, shape in zip(parts, self.shapes, strict=True)]
        carry = Carry(histories, count, first, last, plain_ops.PlainOps())
        samples = self.network.synthesize(mel, excitation, carry)
        return samples, torch.cat([history.flatten(1) for history in carry.after], 1)


def vocoder_graph(checkpoint: Checkpoint) -> Graph:
    """Always float32, which keeps 16-bit rounding noise out of the sound."""
    network = checkpoint.load_vocoder(torch.device("cpu"), torch.float32)
    del network.pitch, network.mix, network.shaper
    step, rows = VocoderStep(network), Axis(ROWS)
    size = sum(shape.numel() for shape in step.shapes)
    inputs = (
        Port("mel", torch.float32, (rows, Axis("frames", plus=LOOKAHEAD_FRAMES), MEL_BINS)),
        Port("excitation", torch.float32, (rows, Axis("frames", SAMPLES_PER_FRAME, SAMPLES_PER_FRAME))),
        Port("count", torch.int64, (rows,)),
        Port("first", torch.bool, (rows,)),
        Port("last", torch.bool, (rows,)),
        Port("memory", torch.float32, (rows, size)),
    )
    outputs = (
        Port("samples", torch.float32, (rows, Axis("frames", SAMPLES_PER_FRAME, DELAY))),
        Port("next_memory", torch.float32, (rows, size)),
    )

    def example(sizes: Sizes) -> list[Tensor]:
        """First, steady and short last chunks in turn."""
        random = torch.Generator().manual_seed(0)
        mel, excitation, *_, memory = (torch.randn(port.shape(sizes), generator=random) for port in inputs)
        kind = torch.arange(sizes[ROWS]) % 3
        count = torch.where(kind == 2, (sizes["frames"] + 1) // 2, sizes["frames"])
        return [mel - 5, 0.05 * excitation, count, kind == 0, kind == 2, 0.05 * memory * (kind > 0)[:, None]]

    sources = sys.modules[__name__], plain_ops, conv, flow, ops, source, vocoder
    return Graph(Signature("vocoder", torch.float32, inputs, outputs, PROFILE), step, example, network.config, sources)


class BoundSynthesizer:
    """`Vocoder.synthesize` on another back end. To the stream's state it is one layer with one long history."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        _, self._size = binding.signature.inputs[-1].shape(PROFILE.least)

    def __call__(self, mel: Tensor, excitation: Tensor, carry: Carry) -> Tensor:
        memory = carry.history(1, self._size)[:, 0]
        samples, memory = self._binding(mel, excitation, carry.count, carry.first, carry.last, memory)
        carry.after.append(memory[:, None])
        return samples
