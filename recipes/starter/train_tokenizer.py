"""Step 5: the speech tokenizer learns to hear the tokens in clean and roughened speech.

It also hears the package's starter, whose speech is what people will give it to convert. So it comes after the export.
"""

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
from recipes.starter.language import IDS_PER_UNIT, MAX_TOKENS
from recipes.starter.sizes import VOICES
from recipes.starter.training import Training, start

CROP = 75
ROWS = 4  # from each view
SPOKEN_BLOCKS = 180  # half an hour in each voice


def heard(audio: Tensor) -> Tensor:
    return tokenizer_input(at_rate(audio, 24000, 16000)).T


def spoken(tokens: Tensor) -> Tensor:
    """The features of the starter's speech of [voice, tokens]."""
    loaded, unused = Lifecycle(EngineOptions(device="cpu", dtype="auto")), SamplingParams(0, 1, 1, 1, 0, 1)
    found = []
    for voice, track in zip(VOICES, tokens, strict=True):
        for block in track.split(BLOCK_TOKENS):
            request = Request([Segment(tokens=tuple(block.tolist()))], loaded.frontend.voices.get(voice).prompt, unused)
            found.append(heard(torch.from_numpy(join(list(loaded.worker.stream(request))).samples)))
    loaded.close()
    return torch.cat(found).unflatten(0, (len(VOICES), -1)).to(tokens.device)


def batch_losses(network: SpeechTokenizer, views: list[Tensor], track: Tensor) -> dict[str, Tensor]:
    inputs, answers = [], []
    for view in views:
        voices, starts = draw(ROWS, 1, view.shape[1] // 4 - CROP - 1, track.device)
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
    views = kept(run, "heard", lambda: [corpus.features(heard, rough) for rough in (False, True, True)])
    views.append(spoken(corpus.tokens[:, : SPOKEN_BLOCKS * BLOCK_TOKENS]))
    network = SpeechTokenizer().to(run.device)
    training = Training(run, "tokenizer", network, lambda name: name.startswith("layers"), 0.01, 3e-3)
    for _ in training:
        losses = batch_losses(network, views, corpus.tokens)
        training.step(torch.stack(list(losses.values())).sum(), **losses)
    run.save("tokenizer", network)


if __name__ == "__main__":
    main()
