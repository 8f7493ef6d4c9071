"""The flow: speech tokens to mel, by a diffusion transformer (DiT) that predicts a velocity."""

import math
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from cosyserve.models.config import FRAMES_PER_TOKEN, LOOKAHEAD_TOKENS, MEL_BINS, FlowConfig
from cosyserve.models.conv import Conv
from cosyserve.models.ops import Branch, Ops

HEAD_SIZE = 64
CONV_REACH = 30  # frames that each position convolution looks back
LOOKBACK_TOKENS = 2
MAX_FRAMES = 15000
NO_TOKEN = -1  # before the start or past the end


class FlowContext(Protocol):
    """What the DiT can see of frames outside its input."""

    def extend(self, conv: int, x: Tensor) -> Tensor:
        """x [B, F, width] with the CONV_REACH earlier inputs of that convolution before it."""

    def attend(self, block: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """qkv [B, F, 3·width], before rotary, to [B, F, width]."""


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary on x [B, N, F, 64], in adjacent pairs."""
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], cos[:, None], sin[:, None]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], 4).flatten(3)


def split_heads(qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """[B, 3, heads, F, 64]: q, k and v. Rotary turns head 0 alone, in place."""
    heads = qkv.unflatten(-1, (3, -1, HEAD_SIZE)).permute(0, 2, 3, 1, 4)
    heads[:, :2, 0] = rotate(heads[:, :2, 0], cos, sin)
    return heads


class WholeContext:
    """The input is the whole sequence. `visible` [B, 1, F or 1, F] says which keys each frame sees."""

    def __init__(self, visible: Tensor | None) -> None:
        self._visible = visible

    def extend(self, conv: int, x: Tensor) -> Tensor:
        return functional.pad(x, (0, 0, CONV_REACH, 0))

    def attend(self, block: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        q, k, v = split_heads(qkv, cos, sin).unbind(1)
        return functional.scaled_dot_product_attention(q, k, v, self._visible).transpose(1, 2).flatten(2)


class Conditioner(nn.Module):
    """Tokens and the speaker vector, as the DiT takes them."""

    def __init__(self, config: FlowConfig) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.empty(config.speech_vocabulary, MEL_BINS))
        self.ahead = Conv(MEL_BINS, config.lookahead_width, LOOKAHEAD_TOKENS + 1)
        self.behind = Conv(config.lookahead_width, MEL_BINS, LOOKBACK_TOKENS + 1)
        self.speaker = nn.Linear(config.speaker_size, MEL_BINS)

    def forward(self, tokens: Tensor, speaker: Tensor) -> tuple[Tensor, Tensor]:
        """`mu` [B, 2T, 80] and `spk` [B, 80] for tokens [B, LOOKBACK_TOKENS + T + LOOKAHEAD_TOKENS]."""
        present = (tokens != NO_TOKEN)[..., None]
        embedded = functional.embedding(tokens.clamp(min=0), self.embedding) * present
        hidden = functional.leaky_relu(self.ahead(embedded)) * present[:, :-LOOKAHEAD_TOKENS]
        mu = self.behind(hidden) + embedded[:, LOOKBACK_TOKENS:-LOOKAHEAD_TOKENS]
        return repeat_columns(mu, FRAMES_PER_TOKEN), self.speaker(functional.normalize(speaker, dim=-1))


def repeat_columns(x: Tensor, times: int) -> Tensor:
    return x[:, :, None].expand(-1, -1, times, -1).flatten(1, 2)


class Modulator(nn.Module):
    """Every shift, gain and gate of the DiT. They depend on time alone, so serving computes them once."""

    def __init__(self, config: FlowConfig) -> None:
        super().__init__()
        self.first = nn.Linear(256, config.width)
        self.second = nn.Linear(config.width, config.width)
        self.blocks = nn.ModuleList(nn.Linear(config.width, 6 * config.width) for _ in range(config.blocks))
        self.final = nn.Linear(config.width, 2 * config.width)

    def forward(self, times: Tensor) -> Tensor:
        """[T, 2·blocks + 1, 3, width]: for each norm, the gate of the branch before it, its gain and its shift."""
        rates = torch.exp(torch.arange(128, device=times.device) * (-math.log(10000) / 127))
        angles = 1000 * times[:, None] * rates
        time = functional.silu(self.second(functional.silu(self.first(torch.cat([angles.sin(), angles.cos()], 1)))))
        branches = torch.cat([linear(time).unflatten(1, (2, 3, -1)) for linear in self.blocks], 1).float()
        shifts, scales, gates = branches.unbind(2)
        last_scale, last_shift = self.final(time).float()[:, None].chunk(2, 2)
        gates = torch.cat([torch.ones_like(last_scale), gates], 1)  # the position convolutions are added whole
        return torch.stack([gates, 1 + torch.cat([scales, last_scale], 1), torch.cat([shifts, last_shift], 1)], 2)


class DitBlock(nn.Module):
    def __init__(self, config: FlowConfig) -> None:
        super().__init__()
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.out = nn.Linear(config.width, config.width)
        self.up = nn.Linear(config.width, config.hidden)
        self.down = nn.Linear(config.hidden, config.width)


class Dit(nn.Module):
    def __init__(self, config: FlowConfig) -> None:
        super().__init__()
        self.project_in = nn.Linear(4 * MEL_BINS, config.width)
        self.convs = nn.ModuleList(Conv(config.width, config.width, CONV_REACH + 1, groups=16) for _ in range(2))
        self.blocks = nn.ModuleList(DitBlock(config) for _ in range(config.blocks))
        self.project_out = nn.Linear(config.width, MEL_BINS)

    def forward(
        self, inputs: Tensor, modulation: Tensor, rotary: tuple[Tensor, Tensor], context: FlowContext, ops: Ops
    ) -> Tensor:
        """The velocity for inputs [B, F, 320], which are x, cond, mu and spk side by side.

        `modulation` is one time's row of the Modulator, or [2·blocks + 1, 3, B, 1, width] for a time per row.
        """
        x, delta = self.embed(inputs, context, ops)
        return self.transform(x, Branch(delta), modulation, rotary, context, ops)

    def embed(self, inputs: Tensor, context: FlowContext, ops: Ops) -> tuple[Tensor, Tensor]:
        """The projected inputs, and what the position convolutions add to them."""
        delta = x = self.project_in(inputs)
        for index, conv in enumerate(self.convs):
            assert isinstance(conv, Conv)
            delta = ops.conv_mish(conv, context.extend(index, delta))
        return x.float(), delta

    def transform(
        self,
        x: Tensor,
        branch: Branch,
        modulation: Tensor,
        rotary: tuple[Tensor, Tensor],
        context: FlowContext,
        ops: Ops,
    ) -> Tensor:
        for index, block in enumerate(self.blocks):
            assert isinstance(block, DitBlock)
            x, qkv = ops.layer_bridge(x, branch, modulation[2 * index], block.qkv)
            branch = Branch(context.attend(index, qkv, *rotary), block.out)
            x, hidden = ops.layer_bridge(x, branch, modulation[2 * index + 1], block.up, gelu=True)
            branch = Branch(hidden, block.down)
        return ops.layer_bridge(x, branch, modulation[-1], self.project_out)[1]


class Flow(nn.Module):
    def __init__(self, config: FlowConfig) -> None:
        super().__init__()
        self.config = config
        self.conditioner = Conditioner(config)
        self.modulator = Modulator(config)
        self.dit = Dit(config)


def rotary_angles(positions: Tensor) -> tuple[Tensor, Tensor]:
    """Cosines and sines [B, F, 32] for frame positions [B, F]."""
    exponents = torch.arange(0, HEAD_SIZE, 2, device=positions.device) / HEAD_SIZE
    angles = positions[..., None] * (1.0 / 10000**exponents)
    return angles.cos(), angles.sin()


def time_grid(steps: int) -> Tensor:
    return 1 - torch.cos(torch.linspace(0, 1, steps + 1) * (math.pi / 2))


def starting_noise() -> Tensor:
    """[MAX_FRAMES, 80], the same for every request: the solver starts from its rows by position."""
    return torch.randn(1, MEL_BINS, MAX_FRAMES, generator=torch.Generator().manual_seed(0))[0].T.contiguous()
