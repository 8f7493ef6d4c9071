"""Step 5: the rest of the vocoder learns to give its source the speech's level and slope.

A recording's pulses and noise fall where the vocoder can't know, so a loss could compare only magnitudes, which a small
vocoder meets with a buzz. The target is the source's own pulses and noise through the whole of its filters.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cosyserve.models import shaped_source, source
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.models.config import SAMPLES_PER_FRAME
from cosyserve.models.shaped_source import MEL_MEAN, MEL_SPREAD
from cosyserve.models.vocoder import DELAY, Carry, Vocoder
from recipes.starter.sizes import starter_config
from recipes.starter.train_source import both_mels, draw_mel, fold_normalising, normalised
from recipes.starter.training import Run, Training, start

ROWS, CROP = 3, 24
WAVE_WEIGHT = 0.5
SIZES = (128, 512, 2048)
FLOOR = 3e-4  # a sample's size, below which the losses care less and less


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


@torch.no_grad()
def new_vocoder(run: Run) -> Vocoder:
    vocoder = Vocoder(starter_config().vocoder)
    if run.warm:
        vocoder.load_state_dict(open_checkpoint("starter").load_vocoder(run.device, torch.float32).state_dict())
        vocoder.conv_pre.bias.add_(MEL_MEAN * vocoder.conv_pre.weight.sum((1, 2)))  # type: ignore[union-attr]
        vocoder.conv_pre.weight.mul_(MEL_SPREAD)
    else:
        vocoder.conv_post.weight.mul_(0.1)
        vocoder.conv_post.bias[: source.BINS] = -1  # type: ignore[index]
    vocoder.load_state_dict(torch.load(run.folder / "source.trained", weights_only=True), strict=False)
    return vocoder.to(run.device)


@torch.no_grad()
def source_and_target(vocoder: Vocoder, mel: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
    assert vocoder.shaper
    f0 = vocoder.pitch(mel[:, shaped_source.FRAMES_BEFORE :], carry)
    phases = source.accumulate_phase(f0, torch.randint_like(carry.count, source.STEPS_PER_CYCLE))
    cycles = source.cycles_of(f0, phases)
    sounds = shaped_source.pulses_and_hiss(f0[..., None], cycles, torch.rand_like(cycles))
    sounds, (cepstra, voice) = functional.pad(sounds, (0, 0, shaped_source.REACH, 0)), vocoder.shaper(mel)
    even, whole = (shaped_source.filtered(sounds, one, voice) for one in (shaped_source.evened(cepstra), cepstra))
    return even, whole[:, :-SAMPLES_PER_FRAME]


def main() -> None:
    run = start(__doc__)
    mels, vocoder = both_mels(run), new_vocoder(run)
    synthesis = nn.ModuleDict({name: vocoder.get_submodule(name) for name in ("conv_pre", "stages", "conv_post")})
    hidden = ("block", ".up.", ".down.")
    training = Training(run, "vocoder", synthesis, lambda name: any(key in name for key in hidden), 0.004, 2e-3)
    for _ in training:
        _, _, mel, carry = draw_mel(mels, ROWS, CROP)
        excitation, target = source_and_target(vocoder, mel, carry)
        spectrum, wave = spectral_losses(vocoder.synthesize(normalised(mel), excitation, carry)[:, DELAY:], target)
        training.step(spectrum + WAVE_WEIGHT * wave, spectrum=spectrum, wave=wave)
    fold_normalising(vocoder.conv_pre)
    run.save("vocoder", vocoder)


if __name__ == "__main__":
    main()
