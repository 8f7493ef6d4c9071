"""Step 3a: the LM learns spelling-to-sound with durations, on phrases made as they are needed."""

import os
import random
import time
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset

from cosyserve.models.config import LmConfig
from cosyserve.models.lm import Lm, Rotary, one_shot_input
from cosyserve.models.ops import Ops
from recipes.starter.language import Language
from recipes.starter.sizes import starter_config
from recipes.starter.spelling import spell
from recipes.starter.training import Optimiser, Run, SharedParts, clock, start

IGNORED = -100
BATCH_IDS = 2500
MAX_WORDS = 38
POINTING_LAYERS = (1, 2)


class Batches(IterableDataset[Tensor]):
    """[3, rows, positions]: inputs, next tokens, and the position of the letter being spoken."""

    def __init__(self, language: Language, config: LmConfig, run: Run) -> None:
        self._language, self._config, self._run = language, config, run
        self._began = time.time()

    def __iter__(self) -> Iterator[Tensor]:
        rng = random.Random(torch.initial_seed())
        while True:
            grown = min(
                1, self._run.resumes + 6 * (time.time() - self._began) / self._run.seconds
            )  # short phrases teach alignment
            words = rng.randint(
                1, round(3 + grown * (rng.choice([10, 10, 28] if self._run.resumes else [16, MAX_WORDS]) - 3))
            )
            rows = [self._example(rng, words) for _ in range(1 + BATCH_IDS // (20 * words + 40))]
            yield pad_sequence(rows, batch_first=True, padding_value=IGNORED).permute(2, 0, 1).contiguous()

    def _example(self, rng: random.Random, words: int) -> Tensor:
        phrase = self._language.phrase(rng, words)
        text, spans = spell(phrase, rng, self._config.text_vocabulary)
        sounds = self._language.sounds(phrase)
        speech = self._language.tokens(sounds)
        letters = []
        for sound in sounds:
            begin, length = spans[sound.word]
            letters += [1 + begin + int(sound.through * length)] * sound.tokens
        unscored = [IGNORED] * (len(text) + 1)
        inputs = one_shot_input(self._config, text, speech)
        eos = self._config.speech_vocabulary + 1
        return torch.tensor([inputs, [*unscored, *speech, eos], [*unscored, *letters, IGNORED]]).T


class PointedAttention:
    """Causal attention, with a side loss that points one head at the letter being spoken."""

    def __init__(self, config: LmConfig, letters: Tensor) -> None:
        self._config, self._letters = config, letters
        self.losses: list[Tensor] = []

    def __call__(self, layer: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        config = self._config
        q, k, v = Rotary(cos, sin, config)(qkv).transpose(1, 2).split([config.heads, *[config.kv_heads] * 2], 1)
        if layer in POINTING_LAYERS:
            scores = q[:, 0] @ k[:, 0].mT * config.head_size**-0.5
            scores = scores + torch.full_like(scores[0], -torch.inf).triu(1)
            self.losses.append(functional.cross_entropy(scores.flatten(0, 1), self._letters.flatten()))
        out = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return out.transpose(1, 2).flatten(2)


def main() -> None:
    run = start(__doc__)
    language = Language(run.folder, everyday=run.resumes)
    config = starter_config(language.vocabulary).lm
    lm = Lm(config)
    nn.init.normal_(lm.embedding, std=0.5)
    nn.init.zeros_(lm.embedding[: language.vocabulary])
    nn.init.zeros_(lm.head.weight)
    run.resume("lm", lm)
    tables = ((lm, "embedding", 0.3), (lm.head, "weight", 0.01))
    for module, name, spread in tables:
        parametrize.register_parametrization(
            module, name, SharedParts(language.vocabulary, config.width, 0 if run.resumes else spread)
        )
    workers = min(8, (os.cpu_count() or 1) // 2)
    batches = iter(DataLoader(Batches(language, config, run), None, num_workers=workers))
    lm.to(run.device)
    optimiser = Optimiser(lm, lambda name: name.startswith("layers"), *((0.002, 5e-4) if run.resumes else (0.01, 3e-3)))
    losses: dict[str, Tensor] = {}
    for progress in clock("lm", run.seconds, losses):
        inputs, targets, letters = next(batches).to(run.device)
        attention = PointedAttention(config, letters)
        logits = lm(inputs.clamp(min=0), torch.arange(inputs.shape[1], device=run.device), attention, Ops())
        losses["tokens"] = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        losses["pointing"] = torch.stack(attention.losses).mean()
        optimiser.step(losses["tokens"] + max(0.01, 0.4 - progress - run.resumes) * losses["pointing"], progress)
    for module, name, _ in tables:
        parametrize.remove_parametrizations(module, name)
    run.save("lm", lm)


if __name__ == "__main__":
    main()
