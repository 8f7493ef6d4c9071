"""One segment's attention from its speech to its text, worked out on the host from what `lm_tap.py` brings there."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cosyserve.models.config import Heads, LmConfig
from cosyserve.runner.lm_tap import PendingHeads, Watch


class TextAttention:
    """Each token's weights are a softmax over the segment's own text ids, of the step that drew the token."""

    def __init__(self, config: LmConfig, heads: Heads) -> None:
        self._config, self._heads = config, heads
        self._asked: Sequence[int] = ()  # the text's positions, as far as their keys are sent for
        self._keys = torch.zeros(len(heads), 0, config.head_size)
        self._new: list[tuple[NDArray[np.float32], int, int]] = []  # a query, its owed angle, and the ids that it saw
        self._weights = np.zeros((len(heads), 0, 0), np.float32)

    def watch(self, text_positions: Sequence[int]) -> Watch:
        """For a step that draws a token. The keys are fetched once, and again only if the text has grown."""
        grown, self._asked = len(text_positions) > len(self._asked), tuple(text_positions)
        return Watch(self._heads, self._asked if grown else ())

    def take(self, pending: PendingHeads, row: int, position: int, spoken: bool) -> None:
        """That step's result. Only a `spoken` token has a time."""
        if (keys := pending.keys(row)) is not None:
            self._keys = torch.from_numpy(keys)
        if spoken:
            self._new.append((*pending.query(row, position), self._keys.shape[1]))

    def weights(self) -> NDArray[np.float32]:
        """[heads, spoken tokens, text ids]"""
        if self._new:
            queries, angles, seen = (torch.from_numpy(np.array(column)) for column in zip(*self._new, strict=True))
            scores = self._turned(queries, angles).transpose(0, 1) @ self._keys.mT * self._config.head_size**-0.5
            ids = self._keys.shape[1]
            weights = scores.masked_fill(torch.arange(ids) >= seen[:, None], -torch.inf).softmax(-1).nan_to_num()
            earlier = np.pad(self._weights, [(0, 0), (0, 0), (0, ids - self._weights.shape[2])])
            self._weights, self._new = np.concatenate([earlier, weights.numpy()], 1), []
        return self._weights

    def _turned(self, queries: Tensor, positions: Tensor) -> Tensor:
        """[tokens, heads, head_size], in the half-split form."""
        size = self._config.head_size
        angles = positions[:, None, None] / self._config.rope_base ** (torch.arange(0, size, 2) / size)
        (first, second), cos, sin = queries.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
