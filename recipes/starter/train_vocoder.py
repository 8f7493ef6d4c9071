"""Step 3: the vocoder learns the spectrum and the waveform of the teachers' speech, remade from its own source."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from cosyserve.audio.features import prompt_mel
from cosyserve.models import source
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.config import CHUNK_FRAMES, LOOKAHEAD_TOKENS, SAMPLES_PER_FRAME, SAMPLES_PER_TOKEN
from cosyserve.models.flow import LOOKBACK_TOKENS, NO_TOKEN, WholeContext, rotary_angles, time_grid
from cosyserve.models.ops import Ops
from cosyserve.models.vocoder import DELAY, LOOKAHEAD_FRAMES, Carry, Vocoder
from recipes.starter.corpus import BLOCK_TOKENS, Corpus, crops, draw, kept
from recipes.starter.resynthesis import measure, resynthesise
from recipes.starter.sizes import MEL_MEAN, MEL_SPREAD, VOICES, starter_config
from recipes.starter.train_flow import tracks
from recipes.starter.training import Run, Training, start

BLOCKS = 100  # of each voice, 17 minutes
ROWS, CROP = 3, 24
PITCH_ROWS = 16  # that network is cheap
WAVE_WEIGHT = 0.5
FLOW_SHARE = 0.5  # of the rows, which get the flow's mel and not the teacher's
F0_SCALE = 100
SIZES = (128, 512, 2048)
FLOOR = 3e-4  # a sample's size, below which the losses care less and less


def measured(run: Run) -> list[Tensor]:
    """The mel, the F0 and the filters, each [voice, time, ...]."""
    corpus = Corpus(run, BLOCKS)
    found = zip(*map(measure, corpus.audio.view(-1, BLOCK_TOKENS * SAMPLES_PER_TOKEN)), strict=True)
    return [corpus.features(prompt_mel, False), *(torch.cat(one).unflatten(0, (len(VOICES), -1)) for one in found)]


@torch.no_grad()
def flows_mel(run: Run) -> Tensor:
    """[voice, frames, 80]: what the package's flow makes of the same tokens, with no prompt and no noise."""
    tokens, *_, speakers = kept(run, "tracks", lambda: tracks(run))
    flow = open_checkpoint("starter").load_flow(run.device, torch.float32)
    frames, times = torch.arange(2 * BLOCK_TOKENS, device=run.device), time_grid(flow.config.steps).to(run.device)
    context = WholeContext(frames[:, None] // CHUNK_FRAMES >= frames // CHUNK_FRAMES)
    blocks: list[Tensor] = []
    for block in tokens[:, : BLOCKS * BLOCK_TOKENS].split(BLOCK_TOKENS, 1):
        padded = functional.pad(block, (LOOKBACK_TOKENS, LOOKAHEAD_TOKENS), value=NO_TOKEN)
        mu, spk = flow.conditioner(padded, speakers[:, len(blocks)])
        mel = torch.zeros_like(mu)
        given = torch.cat([mel, mu, spk[:, None].expand_as(mu)], 2)
        for modulation, interval in zip(flow.modulator(times[:-1]), times.diff(), strict=True):
            inputs = torch.cat([mel, given], 2)
            mel = mel + interval * flow.dit(inputs, modulation, rotary_angles(frames[None]), context, Ops())
        blocks.append(mel)
    return torch.cat(blocks, 1)


def spectral_losses(made: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
    """Errors of the magnitudes, bin by bin and in bands; and of the waveform, weighed down where it is loud."""
    magnitudes, waves = [], []
    for size in SIZES:
        window = torch.hann_window(size, device=made.device) / (3 * size / 8) ** 0.5
        ours, theirs = (
            torch.view_as_real(
                torch.stft(audio, size, size // 4, window=window, pad_mode="constant", return_complex=True)
            )
            for audio in (made, true)
        )
        powers = [spectrum.square().sum(-1).mT + FLOOR**2 for spectrum in (ours, theirs)]
        bands = [functional.avg_pool1d(power, 5, 1, 2, count_include_pad=False) for power in powers]
        magnitudes += [(a / b).log().abs().mean() / 2 for a, b in (powers, bands)]
        if size < SIZES[-1]:
            error = ((ours - theirs).square().sum(-1).mT + 1e-10).sqrt()
            waves.append((error / bands[1] ** 0.4).mean() / (bands[1] ** 0.1).mean())
    return torch.stack(magnitudes).mean(), torch.stack(waves).mean()


def scale(vocoder: Vocoder, folded: bool) -> None:
    """Training normalises the mel and scales F0. Moves both into the weights, or out of them."""
    with torch.no_grad():
        for conv in (vocoder.conv_pre, vocoder.pitch.ahead):
            assert conv.bias is not None
            if folded:
                conv.bias.sub_(MEL_MEAN * conv.weight.div_(MEL_SPREAD).sum((1, 2)))
            else:
                conv.bias.add_(MEL_MEAN * conv.weight.sum((1, 2)))
                conv.weight.mul_(MEL_SPREAD)
        for parameter in vocoder.pitch.classifier.parameters():
            parameter.mul_(F0_SCALE if folded else 1 / F0_SCALE)


def new_vocoder(run: Run) -> Vocoder:
    vocoder = Vocoder(starter_config().vocoder)
    with torch.no_grad():
        if run.warm:
            vocoder.load_state_dict(open_checkpoint("starter").load_vocoder(run.device, torch.float32).state_dict())
            scale(vocoder, folded=False)
        else:
            vocoder.conv_post.weight.mul_(0.1)
            vocoder.conv_post.bias[: source.BINS] = -3  # type: ignore[index]
    return vocoder.to(run.device)


def wanted(vocoder: Vocoder, filters: Tensor, f0: Tensor, phases: Tensor, noise: Tensor) -> Tensor:
    """The sound that these filters make of the source with this F0, these phases and this noise."""
    pitch = (f0 * (f0 > vocoder.config.voiced_threshold)).repeat_interleave(SAMPLES_PER_FRAME, 1)
    unit = (noise[..., 0] - 0.5) * math.sqrt(12)
    return resynthesise(filters, pitch, source.cycles_of(f0, phases).flatten(1), unit.flatten(1))[
        :, :-SAMPLES_PER_FRAME
    ]


def main() -> None:
    run = start(__doc__)
    device = run.device
    mels, pitches, filters = kept(run, "measured", lambda: measured(run))
    predicted, vocoder = flows_mel(run), new_vocoder(run)
    hidden = ("block", ".up.", ".down.", "convs")
    training = Training(run, "vocoder", vocoder, lambda name: any(key in name for key in hidden), 0.004, 2e-3)

    def batch(rows: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Carry]:
        voices, starts = draw(rows, 0, mels.shape[1] - CROP - LOOKAHEAD_FRAMES, device)
        true, flowed = (crops(track, voices, starts, CROP + LOOKAHEAD_FRAMES) for track in (mels, predicted))
        kind, luck = torch.rand(2, rows, device=device)
        mel, last = true.where(kind[:, None, None] > FLOW_SHARE, flowed), luck < 0.1
        mel[last, CROP:] = 0  # as past a stream's end
        carry = Carry(None, torch.full_like(starts, CROP), torch.ones_like(last), last, Ops())
        return voices, starts, (mel - MEL_MEAN) / MEL_SPREAD, crops(pitches, voices, starts, CROP + 1), carry

    for _ in training:
        _, _, mel, f0, carry = batch(PITCH_ROWS)
        pitch = functional.l1_loss(vocoder.pitch(mel, carry), f0 / F0_SCALE)
        voices, starts, mel, f0, carry = batch(ROWS)
        noise = torch.rand(ROWS, CROP + 1, SAMPLES_PER_FRAME, 1, device=device)
        phases = source.accumulate_phase(f0, torch.randint_like(starts, source.STEPS_PER_CYCLE))
        excitation = vocoder.excite(mel * MEL_SPREAD + MEL_MEAN, f0, phases, noise, carry)
        made = vocoder.synthesize(mel, excitation, carry)[:, DELAY:]
        true = wanted(vocoder, crops(filters, voices, 2 * starts, 2 * CROP + 3), f0, phases, noise)
        spectrum, wave = spectral_losses(made, true)
        training.step(spectrum + WAVE_WEIGHT * wave + 0.5 * pitch, spectrum=spectrum, wave=wave, pitch=pitch)
    scale(vocoder, folded=True)
    run.save("vocoder", vocoder)


if __name__ == "__main__":
    main()
