"""Step 6: the speech tokenizer learns to hear the tokens in clean and roughened speech.

It also hears the package's starter, whose speech is what people will give it to convert. So it comes after the export.
"""

import random

import torch
from torch import Tensor
from torch.nn import functional

from cosyserve.audio.features import at_rate, tokenizer_input
from cosyserve.engine.lifecycle import Lifecycle
from cosyserve.frontend.request import Request, Segment
from cosyserve.options import EngineOptions
from cosyserve.sampling.params import SamplingParams
from cosyserve.speech import join
from recipes.starter.corpus import BLOCK_TOKENS, Corpus, crops, draw, kept
from recipes.starter.enrolment import SpeechTokenizer
from recipes.starter.language import IDS_PER_UNIT, MAX_TOKENS, Language
from recipes.starter.sizes import VOICES
from recipes.starter.training import Run, Training, start

CROP = 75
ROWS = (3, 2, 2, 9)  # from the teachers' clean speech, two rough copies of it, and the starter's
SPOKEN_BLOCKS = 540  # an hour and a half in each voice


def heard(audio: Tensor) -> Tensor:
    return tokenizer_input(at_rate(audio, 24000, 16000)).T


def spoken(run: Run) -> tuple[Tensor, Tensor]:
    """The features of the starter's speech of new phrases, and their tokens, each [voice, time, ...]."""
    language, rng, length = Language(run.folder), random.Random(0), len(VOICES) * SPOKEN_BLOCKS * BLOCK_TOKENS
    said: list[int] = []
    drawn = language.drawn(rng)
    while len(said) < length:
        said += language.tokens(language.sounds(language.phrase(rng, rng.randint(1, 20), drawn)))
    tokens = torch.tensor(said[:length]).view(len(VOICES), -1)
    loaded, unused = Lifecycle(EngineOptions(device="cpu", dtype="auto")), SamplingParams(0, 1, 1, 1, 0, 1)
    found = []
    for voice, track in zip(VOICES, tokens, strict=True):
        for block in track.split(BLOCK_TOKENS):
            request = Request([Segment(tokens=tuple(block.tolist()))], loaded.frontend.voices.get(voice).prompt, unused)
            found.append(heard(torch.from_numpy(join(list(loaded.worker.stream(request))).samples)))
    loaded.close()
    return torch.cat(found).unflatten(0, (len(VOICES), -1)), tokens


def batch_losses(network: SpeechTokenizer, views: list[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
    inputs, answers = [], []
    for rows, (view, track) in zip(ROWS, views, strict=True):
        voices, starts = draw(rows, 1, view.shape[1] // 4 - CROP - 1, track.device)
        # A user's phonemes don't end on a token's edge.
        shifted = 4 * starts + torch.randint_like(starts, -1, 2) + torch.randint_like(starts, -1, 2)
        inputs.append(crops(view, voices, shifted, 4 * CROP))
        answers.append(crops(track, voices, starts, CROP))
    features, tokens = torch.cat(inputs), torch.cat(answers)
    targets = tokens // IDS_PER_UNIT, tokens // MAX_TOKENS % 2, tokens % MAX_TOKENS
    heads = network.logits((features + 0.05 * torch.randn_like(features)).transpose(1, 2))
    return dict(zip(("unit", "end", "left"), map(functional.cross_entropy, heads, targets), strict=True))


def main() -> None:
    run = start(__doc__, can_warm=False)
    corpus = Corpus(run)
    teachers = kept(run, "heard", lambda: [corpus.features(heard, rough) for rough in (False, True, True)])
    views = [*((view, corpus.tokens) for view in teachers), kept(run, "spoken", lambda: spoken(run))]
    network = SpeechTokenizer().to(run.device)
    training = Training(run, "tokenizer", network, lambda name: name.startswith("layers"), 0.01, 3e-3)
    for _ in training:
        losses = batch_losses(network, views)
        training.step(torch.stack(list(losses.values())).sum(), **losses)
    run.save("tokenizer", network)


if __name__ == "__main__":
    main()
