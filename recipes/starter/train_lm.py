"""Step 3: the LM learns spelling-to-sound with durations, on phrases that dwell on the words it gets wrong."""

import random

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pad_sequence

from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.config import LmConfig
from cosyserve.models.lm import Lm, Rotary
from cosyserve.models.ops import Ops
from recipes.starter.language import MAX_TOKENS, VOCABULARY, Language
from recipes.starter.lessons import IGNORED, lesson
from recipes.starter.sizes import starter_config
from recipes.starter.training import Run, SharedParts, Training, start

BATCH_IDS = 2000
POINTING_LAYER = 2
KNOWN_SHARE = 0.02  # how often a word that it knows is drawn, against one as common that it gets wrong


def batch(language: Language, config: LmConfig, weights: Tensor, grown: float) -> Tensor:
    """[4, rows, positions]: the columns of a Lesson. Phrases are short until `grown` is 1, which teaches alignment."""
    rng = random.Random(random.random())
    drawn = iter(torch.multinomial(weights, BATCH_IDS, replacement=True).tolist())
    words = rng.randint(1, round(3 + grown * rng.choice([5, 9, 9, 13, 29])))
    prompt = rng.randint(3, 20) if rng.random() < 0.45 * grown else 0
    rows: list[Tensor] = []
    while sum(map(len, rows)) < BATCH_IDS:
        phrases = [language.phrase(rng, length, drawn) for length in (prompt, words) if length]
        rows.append(torch.tensor(lesson(language, config, phrases, rng.random() < 0.25 * grown, rng).rows))
    return pad_sequence(rows, batch_first=True, padding_value=IGNORED).permute(2, 0, 1).contiguous()


class PointedAttention:
    """Causal attention, with a side loss that points one head at the letter being spoken."""

    loss: Tensor

    def __init__(self, config: LmConfig, letters: Tensor) -> None:
        self._config, self._letters = config, letters

    def __call__(self, layer: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        config = self._config
        q, k, v = Rotary(cos, sin, config)(qkv).transpose(1, 2).split([config.heads, *[config.kv_heads] * 2], 1)
        if layer == POINTING_LAYER:
            scores = q[:, 0] @ k[:, 0].mT * config.head_size**-0.5
            scores = scores + torch.full_like(scores[0], -torch.inf).triu(1)
            self.loss = functional.cross_entropy(scores.flatten(0, 1), self._letters.flatten())
        out = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return out.transpose(1, 2).flatten(2)


def surprises(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's loss in two parts: for its sound, and for its duration, which matters less and is partly chance."""
    logs = logits.log_softmax(1).unflatten(1, (-1, MAX_TOKENS))
    durations = logs[torch.arange(len(targets)), targets // MAX_TOKENS]
    sound = durations.logsumexp(1)
    return -sound, sound - durations.gather(1, targets[:, None] % MAX_TOKENS)[:, 0]


def note_trouble(trouble: Tensor, words: Tensor, losses: Tensor) -> None:
    """Moves each word's trouble towards the chance that it would have been said wrongly just now."""
    said, runs = words.unique_consecutive(return_inverse=True)
    wrong = 1 - torch.zeros_like(said, dtype=losses.dtype).index_add(0, runs, -losses).exp()
    real = said != IGNORED
    trouble[said[real]] = trouble[said[real]].lerp(wrong[real], 0.7)


def new_lm(config: LmConfig, run: Run) -> Lm:
    lm = Lm(config)
    nn.init.normal_(lm.embedding, std=0.5)
    nn.init.zeros_(lm.embedding[:VOCABULARY])
    nn.init.zeros_(lm.head.weight)
    if run.warm:
        lm.load_state_dict(open_checkpoint("starter").load_lm(run.device, torch.float32).state_dict())
    return lm


def main() -> None:
    run, config = start(__doc__), starter_config().lm
    language, lm = Language(run.folder), new_lm(config, run)
    tables = ((lm, "embedding", 0.3), (lm.head, "weight", 0.01))
    for module, name, spread in tables:
        parts = SharedParts(VOCABULARY, config.width, 0 if run.warm else spread)
        parametrize.register_parametrization(module, name, parts)
    pupil = nn.ModuleDict({"lm": lm})
    pupil.register_buffer("trouble", torch.full((len(language.words),), 0.3))
    trouble = pupil.to(run.device).get_buffer("trouble")
    commonness = torch.tensor(language.weights, device=run.device) ** 1.5
    training = Training(run, "lm", pupil, lambda name: name.startswith("lm.layers"), 0.01, 3e-3)
    for progress in training:
        grown = 1 if run.warm else min(1, 6 * progress)
        weights = commonness * (KNOWN_SHARE + trouble)
        inputs, targets, letters, words = batch(language, config, weights, grown).to(run.device)
        attention, scored = PointedAttention(config, letters), targets != IGNORED
        logits = lm(inputs.clamp(min=0), torch.arange(inputs.shape[1], device=run.device), attention, Ops(), scored)
        sound, duration = surprises(logits, targets[scored])
        note_trouble(trouble, words[scored], sound.detach())
        pointing = max(0.02, (0.1 if run.warm else 0.4) - progress) * attention.loss
        figures = {"sound": sound.mean(), "duration": duration.mean(), "pointing": attention.loss}
        training.step(sound.mean() + 0.3 * duration.mean() + pointing, **figures)
    for module, name, _ in tables:
        parametrize.remove_parametrizations(module, name)
    run.save("lm", lm)


if __name__ == "__main__":
    main()
