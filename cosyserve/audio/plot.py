"""Draws sound: a waveform above a spectrogram, at a cost that hardly depends on the length."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cosyserve.errors import ConfigurationError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = 2000
WINDOW_SECONDS = 0.025
FLOOR_DB, CEILING_DB = -90, -10
MOST_WORDS = 60  # that are labelled; more couldn't be read


def _spectrogram(samples: NDArray[np.float32], rate: int, centres: NDArray[np.intp]) -> NDArray[np.float64]:
    """[frequency, column], in dB below a full-scale sine."""
    window = np.hanning(2 * round(WINDOW_SECONDS * rate / 2))
    frames = samples.take(centres[:, None] + np.arange(len(window)) - len(window) // 2, mode="clip")
    magnitude = np.abs(np.fft.rfft(frames * window)) * 2 / window.sum()
    return 20 * np.log10(np.maximum(magnitude.T, 10 ** (FLOOR_DB / 20)))


def plot_samples(samples: NDArray[np.float32], rate: int, words: Sequence[tuple[str, float, float]] = ()) -> "Figure":
    """Each of `words` has its start and its end, in seconds."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ConfigurationError("Plotting needs matplotlib (the notebook extra): pip install matplotlib") from error
    if not len(samples):  # as a stream's last chunk can be
        samples = np.zeros(1, np.float32)
    seconds, hop = len(samples) / rate, -(-len(samples) // COLUMNS)
    starts = np.arange(0, len(samples), hop)

    figure, (above, below) = pyplot.subplots(2, sharex=True, figsize=(9, 4), height_ratios=(1, 2), layout="constrained")
    lows, highs = np.minimum.reduceat(samples, starts), np.maximum.reduceat(samples, starts)
    above.fill_between(starts / rate, lows, highs, color="C0", linewidth=0.5)
    above.set(ylabel="amplitude", ylim=(-1, 1))
    if words:
        bands = [(start, end - start) for _, start, end in words]
        above.broken_barh(bands, (-1, 2), facecolors=["C1", "C2"], alpha=0.15, linewidth=0)
        labelled = words[:: -(-len(words) // MOST_WORDS)]
        middles, texts = [(start + end) / 2 for _, start, end in labelled], [text for text, _, _ in labelled]
        slant = {"rotation": 45, "ha": "left", "rotation_mode": "anchor"}
        above.secondary_xaxis("top").set_xticks(middles, texts, parse_math=False, fontsize="small", **slant)
    image = below.imshow(
        _spectrogram(samples, rate, starts + hop // 2),
        cmap="magma",
        aspect="auto",
        origin="lower",
        extent=(0, seconds, 0, rate / 2000),
        vmin=FLOOR_DB,
        vmax=CEILING_DB,
    )
    below.set(xlabel="seconds", ylabel="kHz")
    figure.colorbar(image, ax=below, label="dB", pad=0.01)
    if "inline" in pyplot.get_backend():
        # Jupyter shows a cell's value and then each open figure. Closing this one as it is shown makes that once.
        vars(figure)["_repr_mimebundle_"] = lambda **_: pyplot.close(figure)
    return figure
