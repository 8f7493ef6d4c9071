"""Step 3: the flow learns mel from tokens and the package's speaker vectors, and without them too, for guidance."""

import math
import random

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from cosyserve.audio.features import prompt_mel
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.config import CHUNK_FRAMES, LOOKAHEAD_TOKENS, SAMPLE_RATE
from cosyserve.models.flow import LOOKBACK_TOKENS, NO_TOKEN, Flow, WholeContext, rotary_angles
from cosyserve.models.ops import Ops
from cosyserve.models.shaped_source import MEL_MEAN
from cosyserve.voices.library import VoiceLibrary
from recipes.starter.corpus import Corpus, crops, draw, kept
from recipes.starter.language import MAX_TOKENS, VOCABULARY
from recipes.starter.sizes import starter_config
from recipes.starter.training import Run, SharedParts, Training, start

LENGTHS = (40, 40, 70, 70, 70, 140, 140, 280, 560)  # of crops, in tokens
BATCH_TOKENS = 560
UNGUIDED_SHARE = 0.08
FIRST_STEP_SHARE = 0.45  # the solver's first step sees nothing of the mel, so it is the one that learns the sounds


def tracks(run: Run) -> list[Tensor]:
    """The tokens, the clean mel and the rough mel, each [voice, time, ...]; and speaker vectors [voice, clips, 192]."""
    corpus, voices = Corpus(run), VoiceLibrary(open_checkpoint("starter"))
    mels = [corpus.features(prompt_mel, rough) for rough in (False, True)]

    def speaker(audio: Tensor) -> Tensor:
        return voices.speaker_of(audio[: random.randint(2, 5) * SAMPLE_RATE].cpu().numpy(), SAMPLE_RATE)[None]

    return [corpus.tokens, *mels, torch.cat([corpus.features(speaker, rough) for rough in (False, True)], 1)]


def new_flow(run: Run) -> Flow:
    flow = Flow(starter_config().flow)
    nn.init.zeros_(flow.conditioner.embedding)
    for name, parameter in flow.named_parameters():
        if name.startswith(("modulator.blocks", "modulator.final", "dit.project_out.weight")):
            nn.init.zeros_(parameter)
    nn.init.constant_(flow.dit.project_out.bias, MEL_MEAN)
    if run.warm:
        flow.load_state_dict(open_checkpoint("starter").load_flow(run.device, torch.float32).state_dict())
    parts = SharedParts(VOCABULARY, 80, 0 if run.warm else 0.5)
    parametrize.register_parametrization(flow.conditioner, "embedding", parts)
    return flow.to(run.device)


def mishear(tokens: Tensor, chance: Tensor) -> Tensor:
    """Errors like the speech tokenizer's: mostly a wrong duration, sometimes a wrong unit."""
    luck = torch.rand(tokens.shape, device=tokens.device)
    mistimed = tokens - tokens % MAX_TOKENS + (tokens % MAX_TOKENS + torch.randint_like(tokens, -1, 2)).clamp(0, 7)
    return torch.where(luck < chance / 5, torch.randint_like(tokens, VOCABULARY), mistimed.where(luck < chance, tokens))


def main() -> None:
    run = start(__doc__)
    device, flow = run.device, new_flow(run)
    all_tokens, clean, rough, speakers = kept(run, "tracks", lambda: tracks(run))
    hidden = ("dit.blocks", "dit.convs", "conditioner.ahead", "conditioner.behind")
    training = Training(run, "flow", flow, lambda name: name.startswith(hidden), 0.01, 3e-3)
    for progress in training:
        length = random.choice(LENGTHS)
        rows = BATCH_TOKENS // length
        voices, starts = draw(rows, 0, all_tokens.shape[1] - length, device)
        has_prompt, share, is_rough, errors, kind, time, quiet = torch.rand(7, rows, 1, device=device)
        frames = torch.arange(2 * length, device=device)
        in_prompt = frames // 2 < (has_prompt > 0.2) * share**2 * 0.85 * length
        mel = crops(clean, voices, 2 * starts, 2 * length)
        heard = crops(rough, voices, 2 * starts, 2 * length).where(is_rough[..., None] < 0.5, mel)
        tokens = mishear(crops(all_tokens, voices, starts, length), torch.where(in_prompt[:, ::2], 0.4, 0.03) * errors)
        tokens = functional.pad(tokens, (LOOKBACK_TOKENS, LOOKAHEAD_TOKENS), value=NO_TOKEN)
        mu, spk = flow.conditioner(tokens, speakers[voices, torch.randint_like(voices, speakers.shape[1])])
        given = torch.cat([heard * in_prompt[..., None], mu, spk[:, None].expand_as(mu)], 2)
        is_first, is_guided = kind < FIRST_STEP_SHARE, kind < 1 - UNGUIDED_SHARE
        times = (1 - torch.cos(time * math.pi / 2)) * ~is_first
        noise = torch.randn_like(mel) * torch.where(is_first, quiet**3, 1)[..., None]
        inputs = torch.cat([torch.lerp(noise, mel, times[..., None]), given * is_guided[..., None]], 2)
        chunks = frames // CHUNK_FRAMES
        context = WholeContext(chunks[:, None] >= chunks if random.random() < 0.75 else None)
        modulation = flow.modulator(times[:, 0]).permute(1, 2, 0, 3)[:, :, :, None]
        velocity = flow.dit(inputs, modulation, rotary_angles(frames[None]), context, Ops())
        weights = torch.where(in_prompt, 0.2, 1.0) * torch.where(is_guided, 1.0, 0.5)
        loss = ((velocity - (mel - noise)).square().mean(2) * weights).sum() / weights.sum()
        guide = 0 if run.warm else max(0.0, 0.3 - progress) * functional.l1_loss(mu.float(), mel - MEL_MEAN)
        training.step(loss + guide, velocity=loss)
    parametrize.remove_parametrizations(flow.conditioner, "embedding")
    run.save("flow", flow)


if __name__ == "__main__":
    main()
