"""Step 4: the vocoder's source learns to read F0, filters and voicing from the teachers' mel and from the flow's."""

import math

import numpy as np
import pyworld
import torch
from torch import Tensor, nn
from torch.nn import functional

from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.config import CHUNK_FRAMES, LOOKAHEAD_TOKENS, SAMPLE_RATE, SAMPLES_PER_TOKEN
from cosyserve.models.flow import LOOKBACK_TOKENS, NO_TOKEN, WholeContext
from cosyserve.models.ops import Ops
from cosyserve.models.shaped_source import (
    FRAMES_BEFORE,
    HOP,
    LAGS,
    MEL_MEAN,
    MEL_SPREAD,
    SIZE,
    FilterPredictor,
    log_level,
)
from cosyserve.models.vocoder import LOOKAHEAD_FRAMES, Carry, PitchPredictor
from cosyserve.runner.flow import FlowSolver
from cosyserve.runner.platforms import Platform
from recipes.starter.corpus import BLOCK_TOKENS, Corpus, crops, draw, kept
from recipes.starter.sizes import VOICES, starter_config
from recipes.starter.train_flow import tracks
from recipes.starter.training import Run, Training, start

ROWS, CROP = 16, 40
FLOW_SHARE = 0.6  # of the rows, which get the flow's mel and not the teacher's
F0_SCALE = 100
# Formants are deepened at the end, since a network that is unsure of them blurs them. By lag:
DEPTHS = {4: 1.0, 8: 1.4, 20: 2.1, 60: 1.5, 100: 0.5}
FIRMNESS = 5  # times the voice's logit, since half a voice sounds hoarse
QUIETER = 0.15  # off the log of the level, since pulses have higher peaks than the teachers' speech


def measure(audio: Tensor) -> tuple[Tensor, Tensor]:
    """For every HOP samples, WORLD's F0, which is 0 where there is no voice, and its filter's cepstrum."""
    wave = audio.double().cpu().numpy()
    rough, times = pyworld.dio(wave, SAMPLE_RATE, f0_floor=65, f0_ceil=500, frame_period=1000 * HOP / SAMPLE_RATE)
    f0 = pyworld.stonemask(wave, rough, times, SAMPLE_RATE)
    power = torch.from_numpy(pyworld.cheaptrick(wave, f0, times, SAMPLE_RATE, fft_size=SIZE))
    cepstra = torch.fft.irfft(power.log())[:, :LAGS]  # half of both sides, which gives the minimum phase
    cepstra[:, :1] = log_level(power.log() / 2)
    return torch.from_numpy(f0).float()[:-1], cepstra.float()[:-1]


def measured(run: Run) -> list[Tensor]:
    """What `measure` finds in the corpus, each [voice, time, ...]."""
    found = zip(*map(measure, Corpus(run).audio.view(-1, BLOCK_TOKENS * SAMPLES_PER_TOKEN)), strict=True)
    return [torch.cat(one).unflatten(0, (len(VOICES), -1)) for one in found]


@torch.no_grad()
def both_mels(run: Run) -> Tensor:
    """[2, voice, frames, 80]: the teachers', and what the package's flow makes of the same tokens with no prompt."""
    tokens, clean, _, speakers = kept(run, "tracks", lambda: tracks(run))
    platform = Platform(run.device.type, run.device, torch.float32)
    solver = FlowSolver(open_checkpoint("starter").load_flow(run.device, torch.float32), platform)
    chunks = torch.arange(2 * BLOCK_TOKENS, device=run.device) // CHUNK_FRAMES
    context, silent = WholeContext(chunks[:, None] >= chunks), torch.zeros_like(clean[:, : len(chunks)])
    blocks: list[Tensor] = []
    for block in tokens.split(BLOCK_TOKENS, 1):
        padded = functional.pad(block, (LOOKBACK_TOKENS, LOOKAHEAD_TOKENS), value=NO_TOKEN)
        blocks.append(solver.solve(padded, silent, speakers[:, len(blocks)], block[:, 0] * 0, lambda *_: context)[0])
    return torch.stack([clean, torch.cat(blocks, 1)])


def draw_mel(mels: Tensor, rows: int, frames: int) -> tuple[Tensor, Tensor, Tensor, Carry]:
    """Each row's voice and start, and a chunk of either mel with FRAMES_BEFORE before it and its look-ahead."""
    voices, starts = draw(rows, FRAMES_BEFORE, mels.shape[2] - frames - LOOKAHEAD_FRAMES, mels.device)
    kind, luck = torch.rand(2, rows, device=mels.device)
    tracks, length = voices + len(VOICES) * (kind < FLOW_SHARE), FRAMES_BEFORE + frames + LOOKAHEAD_FRAMES
    mel, last = crops(mels.flatten(0, 1), tracks, starts - FRAMES_BEFORE, length), luck < 0.1
    mel[luck > 0.85, :FRAMES_BEFORE] = 0  # as before a stream's start
    mel[last, -LOOKAHEAD_FRAMES:] = 0  # and past its end
    return voices, starts, mel, Carry(None, torch.full_like(starts, frames), torch.ones_like(last), last, Ops())


def normalised(mel: Tensor) -> Tensor:
    """A drawn mel as upstream's two networks see it in training."""
    return (mel[:, FRAMES_BEFORE:] - MEL_MEAN) / MEL_SPREAD


@torch.no_grad()
def fold_normalising(conv: nn.Conv1d) -> None:
    """So that it takes the mel as it is."""
    assert conv.bias is not None
    conv.bias.sub_(MEL_MEAN * conv.weight.div_(MEL_SPREAD).sum((1, 2)))


class Source(nn.Module):
    """The vocoder's parts of these names."""

    def __init__(self) -> None:
        super().__init__()
        self.pitch, self.shaper = PitchPredictor(starter_config().vocoder.f0_width), FilterPredictor()


def main() -> None:
    run = start(__doc__, can_warm=False)
    mels, (pitches, cepstra) = both_mels(run), kept(run, "filters", lambda: measured(run))
    source = Source().to(run.device)
    with torch.no_grad():
        source.pitch.classifier.bias.fill_(1.5)
        source.shaper.head.weight.zero_()
        source.shaper.head.bias.view(2, -1)[:, 0] = cepstra[..., 0].mean()
    hertz = 1200 * torch.linspace(0, math.log(11), LAGS, device=run.device).expm1()  # closer where the ear is keener
    gains = (torch.arange(LAGS, device=run.device)[:, None] * hertz * (2 * math.pi / SAMPLE_RATE)).cos()
    gains -= gains.mean(1, keepdim=True)  # from a cepstrum to its filter's shape, at no level
    training = Training(run, "source", source, lambda name: "convs" in name, 0.01, 2e-3)
    for _ in training:
        voices, starts, mel, carry = draw_mel(mels, ROWS, CROP)
        true_f0, true = (crops(track, voices, 2 * starts, 2 * CROP + 2) for track in (pitches, cepstra))
        f0, (found, voice) = F0_SCALE * source.pitch(normalised(mel), carry), source.shaper(mel)
        centres = true_f0[:, 1::2]
        # F0 is left free where there is no voice. Pulled to zero there, it would dive at each vowel's edges.
        pitch = (f0 / centres.clamp(min=1) - 1)[centres > 0].abs().mean()
        voicing = functional.binary_cross_entropy_with_logits(voice, (true_f0 > 0).float())
        shape, level = ((found - true) @ gains).abs().mean(), functional.l1_loss(found[..., 0], true[..., 0])
        loss = shape + 0.4 * level + 0.2 * voicing + pitch
        training.step(loss, shape=shape, level=level, voicing=voicing, pitch=pitch)
    fold_normalising(source.pitch.ahead)
    depths = torch.from_numpy(np.interp(range(LAGS), list(DEPTHS), list(DEPTHS.values()))).float().to(run.device)
    with torch.no_grad():
        for parameter in source.pitch.classifier.parameters():
            parameter.mul_(F0_SCALE)
        for parameter in source.shaper.head.parameters():
            parameter.view(2, LAGS + 1, -1)[:, :LAGS] *= depths[:, None]
            parameter.view(2, LAGS + 1, -1)[:, LAGS] *= FIRMNESS
        source.shaper.head.bias.view(2, -1)[:, 0] -= QUIETER
    run.save("source", source)


if __name__ == "__main__":
    main()
