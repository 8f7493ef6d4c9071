"""The two small networks that enrol a voice, with the signatures of the real model's ONNX files."""

import torch
from torch import Tensor, nn

from recipes.starter.language import IDS_PER_UNIT, MAX_TOKENS, UNITS


class SpeechTokenizer(nn.Module):
    """Classifies each 40 ms of Whisper's log-mel, one head for each of a token's three parts."""

    def __init__(self, width: int = 192) -> None:
        super().__init__()
        self._sizes = [len(UNITS), 2, MAX_TOKENS]
        self.reduce = nn.Conv1d(128, width, 8, stride=4, padding=2)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.BatchNorm1d(width), nn.ReLU(), nn.Conv1d(width, width, 3, padding=step, dilation=step))
            for step in (1, 1, 2, 1, 3, 1, 4, 1, 2, 1)
        )
        self.head = nn.Sequential(nn.BatchNorm1d(width), nn.ReLU(), nn.Conv1d(width, sum(self._sizes), 1))

    def logits(self, features: Tensor) -> list[Tensor]:
        x = self.reduce(features)
        for layer in self.layers:
            x = x + layer(x)
        return list(self.head(x).split(self._sizes, 1))

    def forward(self, features: Tensor, length: Tensor) -> Tensor:
        """[1, 128, T] and [1] to tokens [1, T // 4]."""
        unit, end, left = self.logits(features * (torch.arange(features.shape[2]) < length))
        return unit.argmax(1) * IDS_PER_UNIT + end.argmax(1) * MAX_TOKENS + left.argmax(1)


class SpeakerEncoder(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv1d(80, width, 5, 2), nn.ReLU(), nn.Conv1d(width, width, 3), nn.ReLU()),
            *(nn.Conv1d(width, width, 3), nn.ReLU()),
        )
        self.head = nn.Linear(width, 192)

    def forward(self, features: Tensor) -> Tensor:
        """[B, T, 80] to [B, 192]."""
        vector: Tensor = self.head(self.layers(features.transpose(1, 2) / 4).mean(2))
        return vector
