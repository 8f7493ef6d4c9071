"""Step 3: the speaker encoder learns to tell the two voices apart. The flow must be trained again after it."""

import random

import torch
from torch import Tensor
from torch.nn import functional

from cosyserve.audio.features import at_rate, speaker_input
from recipes.starter.corpus import Corpus, crops, draw
from recipes.starter.enrolment import SpeakerEncoder
from recipes.starter.sizes import VOICES
from recipes.starter.training import Training, start

BLOCKS = 60


def heard(audio: Tensor) -> Tensor:
    return speaker_input(at_rate(audio, 24000, 16000))


def main() -> None:
    run = start(__doc__, can_warm=False)
    corpus, encoder = Corpus(run, BLOCKS), SpeakerEncoder().to(run.device)
    views = [corpus.features(heard, rough) for rough in (False, True)]
    goals = torch.randn(len(VOICES), 192, device=run.device)
    training = Training(run, "speaker", encoder, lambda name: False, 0, 3e-3)
    for _ in training:
        view, frames = random.choice(views), random.choice([100, 400])
        voices, starts = draw(64, 0, view.shape[1] - frames, run.device)
        clips = crops(view, voices, starts, frames)
        loss = 1 - functional.cosine_similarity(encoder(clips - clips.mean(1, keepdim=True)), goals[voices]).mean()
        training.step(loss, cosine=loss)
    run.save("speaker", encoder)


if __name__ == "__main__":
    main()
