"""The LM: Qwen2 with an embedding and a head for speech tokens."""

from typing import Protocol

import torch
from torch import Tensor, nn

from cosyserve.models.config import LmConfig
from cosyserve.models.ops import Branch, Ops


class LmAttention(Protocol):
    """Causal attention over whatever the caller keeps of earlier positions."""

    def __call__(self, layer: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """qkv [..., (heads + 2·kv_heads)·head_size], before rotary, to [..., width]."""


class Rotary:
    """Turns q and k in the half-split form. v goes along at an angle of zero, which saves splitting and joining."""

    def __init__(self, cos: Tensor, sin: Tensor, config: LmConfig) -> None:
        heads = torch.arange(config.heads + 2 * config.kv_heads, device=cos.device)
        turns = (heads < config.heads + config.kv_heads)[:, None, None]
        self._cos = torch.where(turns, cos[..., None, None, :], 1)
        self._sin = torch.where(turns, torch.stack([-sin, sin], -2)[..., None, :, :], 0)

    def __call__(self, qkv: Tensor) -> Tensor:
        """[..., heads + 2·kv_heads, head_size]"""
        halves = qkv.view(*qkv.shape[:-1], *self._sin.shape[-3:])
        return torch.addcmul(halves * self._cos, halves.flip(-2), self._sin).flatten(-2).to(qkv.dtype)


class LmLayer(nn.Module):
    def __init__(self, config: LmConfig) -> None:
        super().__init__()
        self.attention_norm = nn.Parameter(torch.ones(config.width))
        self.qkv = nn.Linear(config.width, config.width + 2 * config.kv_heads * config.head_size)
        self.out = nn.Linear(config.width, config.width, bias=False)
        self.mlp_norm = nn.Parameter(torch.ones(config.width))
        self.gate_up = nn.Linear(config.width, 2 * config.hidden, bias=False)
        self.down = nn.Linear(config.hidden, config.width, bias=False)


class Lm(nn.Module):
    def __init__(self, config: LmConfig) -> None:
        super().__init__()
        self.config = config
        # One table for both kinds of input: speech and control ids first, then text ids.
        self.embedding = nn.Parameter(torch.empty(config.logits + config.text_vocabulary, config.width))
        self.layers = nn.ModuleList(LmLayer(config) for _ in range(config.layers))
        self.norm = nn.Parameter(torch.ones(config.width))
        self.head = nn.Linear(config.width, config.logits, bias=False)

    def forward(
        self, ids: Tensor, positions: Tensor, attend: LmAttention, ops: Ops, wanted: Tensor | None = None
    ) -> Tensor:
        """Logits for ids [...] at their positions; with `wanted`, only for those indices of the first axis."""
        config, branch = self.config, None
        exponents = torch.arange(0, config.head_size, 2, device=ids.device) / config.head_size
        x, cos, sin = ops.embed(self.embedding, ids, positions, 1.0 / config.rope_base**exponents)
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, LmLayer)
            x, qkv = ops.rms_bridge(x, branch, layer.attention_norm, config.norm_eps, layer.qkv)
            branch = Branch(attend(index, qkv, cos, sin), layer.out)
            x, hidden = ops.rms_bridge(x, branch, layer.mlp_norm, config.norm_eps, layer.gate_up, swiglu=True)
            branch = Branch(hidden, layer.down)
        _, normed = ops.add_rms_norm(x, branch.value() if branch else None, self.norm, config.norm_eps)
        logits: Tensor = self.head(normed if wanted is None else normed[wanted])
        return logits


def one_shot_input(config: LmConfig, text_ids: list[int], prompt_speech: list[int]) -> list[int]:
    """`sos, text, task, prompt speech` as rows of the embedding table. `text_ids` includes the prefix."""
    return [config.sos, *(config.logits + text_id for text_id in text_ids), config.task, *prompt_speech]
